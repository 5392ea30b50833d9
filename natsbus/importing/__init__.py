"""Bringing in the home of an older tool."""
