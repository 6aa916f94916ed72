"""Reads open rows and sealed cells for a query, and hands back clipped totals."""
