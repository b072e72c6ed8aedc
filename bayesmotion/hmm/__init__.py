"""The left-to-right hidden Markov model, and what can be done with a fit of it."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
