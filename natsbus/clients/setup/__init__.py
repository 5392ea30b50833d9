"""Registering natsbus in the files of agent clients, and checking that all is well (`doctor`)."""
