"""The `sb3-maxent` command: a thin layer over the library."""
