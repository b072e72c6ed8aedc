"""Saving results as netCDF files, and loading them."""

from bayesmotion.io.storage.netcdf import is_result, load, save

__all__ = ["is_result", "load", "save"]
