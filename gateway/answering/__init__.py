"""From a request to a private answer: quote it, charge it, measure, and finish."""
