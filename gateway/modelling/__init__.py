"""Models at the doors: private fits and noisy votes for analysts, exact fits for the owner."""
