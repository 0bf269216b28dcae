"""Read what users pass: call forms, frames, costs, folds, and their checks."""
