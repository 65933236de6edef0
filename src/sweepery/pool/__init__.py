"""A pool that several owners share: their shares, published tasks, and submitters who come over HTTP."""
