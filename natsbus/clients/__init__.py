"""Agent clients. `makes/` has what is particular to each, and `setup/`, `hooks/` and `waking/` what they share."""
