"""The left-to-right hidden Markov model: likelihood, EM, paths and distances."""
