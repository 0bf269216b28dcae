"""Answers and plans for any set of groups, of which most have no stage of their own."""
