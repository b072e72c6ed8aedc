"""One PyMC declaration per model, with the fast fit that shares its kernel."""
