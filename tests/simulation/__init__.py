"""Three hosts on a store in memory, running the real bus through races, crashes, cut links, sleep and clock steps.

Each history follows from its seed. `python -m tests.simulation --replay SEED` tells one step by step.
"""
