"""Triage: how grave a report is, and which project it belongs to."""
