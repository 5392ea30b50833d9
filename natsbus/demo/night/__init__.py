"""`natsbus demo --night`: ten tasks go to the mini, and come back as one tested branch."""
