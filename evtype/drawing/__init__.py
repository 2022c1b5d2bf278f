"""The look of every figure and page, and how they are saved."""
