"""Cutting recordings into moves and activities, and what is done with the segments."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
