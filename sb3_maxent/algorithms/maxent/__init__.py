"""Maximum-entropy IRL on sampled rollouts."""
