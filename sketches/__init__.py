"""Mergeable distinct-count sketches. No I/O."""
