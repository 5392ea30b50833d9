"""nats-server itself: finding the program, configuring it and running it."""
