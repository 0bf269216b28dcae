"""Learning a scorecard: its conditions, points, thresholds and order of tests."""
