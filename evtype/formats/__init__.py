"""Evidence as tokens. Nothing outside this package knows how a prompt is written."""
