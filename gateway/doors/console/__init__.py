"""The web console and the API reference: static files that call the same /v1 routes as any client."""

from gateway.doors.console.routes import add_console

__all__ = ["add_console"]
