"""The node, one for each host: it runs nats-server and the background tasks. Mail does not pass through it."""
