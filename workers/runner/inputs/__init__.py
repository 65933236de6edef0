"""Observing what points use: the files that they read, the modules that they import, and installed packages."""
