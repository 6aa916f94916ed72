"""The hushql client."""
