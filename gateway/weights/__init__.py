"""Opt-in weights: fitting them, keeping the fits, and answering with them."""
