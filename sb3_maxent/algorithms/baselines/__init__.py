"""The other IRL families, on the same demonstrations, reward models, solver and evaluation as the main method."""
