"""JetStream: the stream, the buckets and the consumers. The only package that imports nats-py."""
