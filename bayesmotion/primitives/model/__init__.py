"""The settings of each family of primitives, and the PyMC model that they all share."""
