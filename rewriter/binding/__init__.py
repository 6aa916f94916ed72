"""Binds sqlglot's syntax tree to ours. It is the allow-list: whatever it does not know, it refuses by name."""
