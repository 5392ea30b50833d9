"""`natsbus hook`: what agent clients call at the start and the end of each session and each turn."""
