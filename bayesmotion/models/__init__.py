"""One PyMC declaration per model, with the fast fit that shares its kernel."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submodules=["gpdm", "hmm"])
