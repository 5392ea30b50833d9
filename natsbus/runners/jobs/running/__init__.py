"""Running one job: its prompt, its agent, its test and its progress reports."""
