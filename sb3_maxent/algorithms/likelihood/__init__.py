"""Maximum-likelihood estimation of a reward's parameters, with standard errors."""
