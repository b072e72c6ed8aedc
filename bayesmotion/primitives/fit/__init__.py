"""Finding the posterior of a model of primitives, and its evidence."""
