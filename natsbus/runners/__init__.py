"""What runs tasks without a person at the keyboard: jobs and spawned workers."""
