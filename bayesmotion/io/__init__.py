"""Reading and writing recordings, saving and loading results, and the public data sets."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submodules=["datasets"])
