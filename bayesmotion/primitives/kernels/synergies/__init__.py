"""Fitting non-negative synergies, and integrating over them."""
