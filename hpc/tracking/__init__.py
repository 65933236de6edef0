"""Following pilots from outside their jobs: listing them, polling their schedulers and cancelling them."""
