"""MAP, Laplace and NUTS, criteria and result building, for any model."""
