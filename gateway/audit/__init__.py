"""Attacks on hushql itself, over made-up data, that bound from below the epsilon it really spends."""
