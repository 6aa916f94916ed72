"""Each kind of request, priced from public facts alone."""
