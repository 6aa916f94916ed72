"""Turns SQL and public facts into a `Plan`. Reads no data."""
