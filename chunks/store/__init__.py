"""HOME on disk: its catalog, locks, retention and stored formats."""
