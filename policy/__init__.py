"""The policy model, column types, the calendar of chunks and the shared errors."""
