"""Reward models and their file format."""
