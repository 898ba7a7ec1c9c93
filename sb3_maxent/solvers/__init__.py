"""The tuned SB3 algorithms. Saved agents name these modules, so they must not move."""
