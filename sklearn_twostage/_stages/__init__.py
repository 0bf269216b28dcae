"""Columns in, predictions out: the encoder, kernels, the blend and users' estimators."""
