"""What is to be done and what came of it: spaces, batches, the ledger, the server and tables."""
