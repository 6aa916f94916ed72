"""hushql beside plain DuckDB, SmartNoise SQL and OpenDP. docs/benchmarks.md has the method and figures."""
