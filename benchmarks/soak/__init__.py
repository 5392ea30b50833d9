"""Fifty sessions on two hosts under random faults, and a checker that knows nothing of natsbus's code."""
