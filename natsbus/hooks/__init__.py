"""Agent clients: the hooks that they call, the listeners that wake them, and the files that set them up."""
