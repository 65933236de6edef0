"""Points that come and go: streams and the executor, both on a feed."""
