"""Checks a batch of files, gives each row its person and chunk, and stores or seals it."""
