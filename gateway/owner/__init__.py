"""What only the owner does, across the store and the ledger: status, advice, backup and restore."""
