"""Plain text for a terminal: tables, numbers, and SQL split into statements."""
