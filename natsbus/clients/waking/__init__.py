"""Waking an idle client. Each route has a file:

- `watch`: a command that the agent runs in the background, and that ends at a wake.
- `command`: `watch --exec`, which runs the user's own program.
- `rewake`: a hook that sleeps, for a client that lets a hook start a turn. OpenCode's plugin runs it too.
- `tmux`: a process that types a line into the client's pane.
- `codex/`: a process that queues a line with `codex queue`.

The other files are what the routes share. Which mail is due a wake is decided below, in `bus/waking/`.
"""
