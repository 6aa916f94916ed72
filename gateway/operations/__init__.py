"""Running a gateway: rates, waits, logs and metrics."""
