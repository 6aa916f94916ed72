"""Every random draw that protects privacy. Knows no SQL."""
