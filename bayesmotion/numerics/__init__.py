"""Array mathematics that knows neither xarray nor PyMC."""
