"""The command line. Commands parse, call the bus and render."""
