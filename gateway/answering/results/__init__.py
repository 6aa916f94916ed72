"""Intervals and the finished table. Everything here reads released values only."""
