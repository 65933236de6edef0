"""Getting machines: pilots and the schedulers that run them."""
