"""The steps of a roll, each usable alone."""
