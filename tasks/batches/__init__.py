"""A stored batch: reading it, changing it, and its status, causes, logs and collators."""
