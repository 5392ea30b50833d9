"""The files of one host: settings, the roster, and who is calling."""
