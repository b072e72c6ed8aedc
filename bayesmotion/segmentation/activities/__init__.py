"""Activities: segments with their own dynamics and poses, and the labels that they share."""
