"""The mathematics of activities, on arrays."""
