"""One training loop, which knows no model."""
