"""The paper's method: hinge heads, the surrogate router and joint rounds."""
