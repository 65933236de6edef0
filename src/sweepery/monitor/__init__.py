"""Flower, with pages and a JSON API that read the ledger. It never unpickles a value or imports a user's code."""
