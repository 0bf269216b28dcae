"""Two-stage classifiers that buy costly features only where they pay."""

__version__ = "0.1.0"
