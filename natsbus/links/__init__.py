"""Links between hosts: making them, and keeping them up."""
