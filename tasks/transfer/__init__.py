"""Moving a batch whole: the export file, writing one, and reading one into a ledger."""
