"""Moves: polynomial segments under correlated, heavy-tailed noise."""
