"""The only code that touches rows: reads files, stores and seals them, and runs plans."""
