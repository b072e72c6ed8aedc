"""The container for trials, its validation and preparation, and skeletons."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submodules=["prepare"])
