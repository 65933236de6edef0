"""Octave and R functions, called like Python functions."""
