"""Adapters to users' SB3 agents and to the `imitation` library."""
