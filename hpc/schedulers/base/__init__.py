"""What the back ends share: requests and replies, the shell that runs commands, job scripts and the base classes."""
