"""The doors, the ledger, and the one function that answers a query."""
