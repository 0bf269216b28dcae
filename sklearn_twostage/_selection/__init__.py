"""Selective logs: who was bought what, with what propensity, and where there is no overlap."""
