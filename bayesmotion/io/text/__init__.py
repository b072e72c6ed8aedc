"""Text files as lines, and the tables in them as people save them."""
