"""Exact maximum causal entropy IRL on a finite MDP. `sb3_maxent.tabular` exports it."""
