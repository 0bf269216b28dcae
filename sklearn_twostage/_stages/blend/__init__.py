"""The default stage: four learners whose held-out predictions are pooled."""
