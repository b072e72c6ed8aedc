"""Saving results as netCDF files, and loading them."""

from bayesmotion.io.storage.netcdf import load, save

__all__ = ["load", "save"]
