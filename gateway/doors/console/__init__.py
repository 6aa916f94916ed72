"""The web console and the API reference: static files that call the same /v1 routes as any client."""
