"""Watch a model in service."""
