"""Long tables: one row per frame, with columns for the trial, the time and each channel."""

from bayesmotion.trials.tables.splitting import split_table

__all__ = ["split_table"]
