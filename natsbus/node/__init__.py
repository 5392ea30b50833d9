"""The node, one for each host: it runs nats-server and does the chores. Mail does not pass through it."""
