"""Demonstrations: reading, checking, recording and saving them."""
