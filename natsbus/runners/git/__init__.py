"""What runs need of git. Every call blocks, so on an event loop it belongs in a thread."""
