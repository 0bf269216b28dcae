"""What to buy. The engine knows no hinge, no frames and no classes."""
