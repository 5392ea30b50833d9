"""The owner's page, which the node serves."""
