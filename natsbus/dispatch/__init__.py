"""Jobs, triage and webhooks: a client of the bus like any other."""
