"""Pure values and rules. Nothing here does I/O or reads a clock; only `views` imports pydantic."""
