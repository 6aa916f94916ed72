"""The parts of the HTTP door, which gateway/doors/http/app.py puts together."""
