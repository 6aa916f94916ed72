"""Answers the sealed part of a query from a rollup's cells, matching by meaning and not by spelling."""
