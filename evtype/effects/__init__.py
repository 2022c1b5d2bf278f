"""Estimators that work on numbers, not tokens."""
