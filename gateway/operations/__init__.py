"""Running a gateway: rates, padding, logs and metrics."""
