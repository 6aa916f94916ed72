"""Limits what one person adds: their totals in SQL, and the clipping of those."""
