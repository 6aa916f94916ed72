"""Where a release's totals come from, and how each gets its noise."""
