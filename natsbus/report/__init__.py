"""The account of a period's work, and of each task in it."""
