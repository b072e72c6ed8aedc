"""The container for trials, its validation and preparation, and skeletons."""
