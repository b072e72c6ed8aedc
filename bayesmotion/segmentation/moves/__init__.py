"""Moves: strokes from rest to rest under correlated, heavy-tailed noise."""
