"""The parts of the HTTP door, which gateway/http.py puts together."""
