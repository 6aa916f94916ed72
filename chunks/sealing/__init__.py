"""Reduces chunks to what outlives their rows, and commits that as runs."""
