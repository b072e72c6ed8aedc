"""Readers of recordings, and saving and loading results."""
