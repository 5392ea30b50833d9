"""The task monitor: what the node does for tasks although nobody asks."""
