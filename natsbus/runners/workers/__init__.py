"""Starting a client in a tmux window with a task, and ending it again.

- `spawning`, `dismissing`: the two calls, step by step.
- `spec`: what a spawn asks for.
- `orders`: workers that the node starts, later or for another host.
- `starting`: the steps of a start, whoever runs them.
- `directory`: the list of all hosts' workers.
- `places`: a worker's name and worktree, and the limit.
- `invocation`: the command line and the environment of its client.
- `tmux`: its window.
- `leftovers`: its processes.
- `launcher`: the program that tmux runs, which becomes the client.

The records are in `home/runs.py`, where the task monitor reads them.
"""
