"""From clipped totals to noisy tables: sharing out the budget, noise, statistics and their intervals."""
