"""Stages that read the outputs of models which cannot be retrained."""
