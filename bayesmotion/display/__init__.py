"""The plot style, stick figures and text tables that all results share."""
