"""From files to trials: finding them, labelling them and matching their channels."""

from bayesmotion.io.reading.files import read

__all__ = ["read"]
