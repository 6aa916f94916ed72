"""Fitted opt-in weights: their files, their population and their warnings."""
