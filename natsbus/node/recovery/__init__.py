"""Noticing what a damaged store has lost, and setting the rest right."""
