"""Per-chunk models and how they combine, and propensity weights. No I/O."""
