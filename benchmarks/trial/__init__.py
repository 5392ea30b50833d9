"""A trial in which real models act as three sessions, to count their tool calls. A model needs only a shell."""
