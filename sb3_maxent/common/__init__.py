"""Arrays, spaces, envs, network layers, file writing and migrations: what every other package shares."""
