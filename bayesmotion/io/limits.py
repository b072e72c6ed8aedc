"""How large a recording may be. Counts that a header claims are checked before anything is read."""

from bayesmotion.trials.padding import MAX_VALUES

MAX_CHANNELS = 20_000
MAX_CHARACTERS = 1_000_000_000  # of text, once decompressed: 2.5 hours of 117 channels at 100 Hz
MAX_BYTES = 4_000_000_000  # of a binary file, once decompressed


def check_counts(n_frames: int, n_channels: int) -> None:
    """Refuse a recording of this size, if it is too large."""
    if n_channels > MAX_CHANNELS:
        raise ValueError(f"its {n_channels:,} channels exceed the limit of {MAX_CHANNELS:,}")
    if n_frames * max(n_channels, 1) > MAX_VALUES:
        raise ValueError(
            f"its {n_frames:,} frames of {n_channels:,} channels exceed the limit of "
            f"{MAX_VALUES:,} values"
        )


def check_bytes(n_bytes: int, limit: int | None = None) -> None:
    """Refuse a file whose contents take so many bytes, if that is too many."""
    if n_bytes > (limit := limit or MAX_BYTES):
        raise ValueError(f"its contents exceed the limit of {limit:,} bytes")
