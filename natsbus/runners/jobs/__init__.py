"""Jobs: tasks that the dispatcher hands to a headless agent."""
