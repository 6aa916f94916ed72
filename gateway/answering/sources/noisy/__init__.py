"""Answers from cells that got their noise at the seal."""
