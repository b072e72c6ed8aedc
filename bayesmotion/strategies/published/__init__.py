"""The motion tree as Choudry's thesis grows it, and new trials under that tree."""
