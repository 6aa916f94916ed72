"""Evaluating a classifier with one private query, on a round's chunk or on a table of the server."""
