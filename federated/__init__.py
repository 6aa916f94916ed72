"""Secure aggregation rounds, which end as sealed chunks."""
