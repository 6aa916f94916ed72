"""Binds sqlglot's syntax tree to ours. It is the allow-list: what it does not know, it refuses by name."""
