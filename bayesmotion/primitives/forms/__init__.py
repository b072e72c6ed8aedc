"""How each family's parameters become rows and sources for the one likelihood."""
