"""Run directories, checkpoints and sweeps."""
