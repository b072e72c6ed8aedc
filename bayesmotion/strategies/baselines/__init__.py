"""The two methods that the thesis compares itself with. Neither gives any uncertainty."""
