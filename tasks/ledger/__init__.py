"""The ledger: the state of every batch, in Redis. `lua/lib/keys.lua` documents its layout."""

FORMAT = 2
PAGE = 16384
