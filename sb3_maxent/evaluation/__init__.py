"""Is a reward any good? The verdict, distances between rewards, explanations, plots and the report."""
