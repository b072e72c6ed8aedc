"""Preparing trials. Each function returns new trials, and adds what it did to `attrs["notes"]`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
