"""Parameters, docstrings and fitted state."""
