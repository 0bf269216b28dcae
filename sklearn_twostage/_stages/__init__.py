"""A stage is a feature map, a hinge head, and a link from scores to probabilities."""
