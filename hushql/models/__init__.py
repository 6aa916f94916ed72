"""Model files: read one, and predict from it without a server. docs/models.md describes them."""
