"""Alternate between the stages and the router."""
