"""Calibrate a budget or a guarantee, which then becomes a rule of the policy."""
