"""The steps that follow an executor's `done`, as `core/finishing.py` orders them. They run on the executor's host.

- `steps`: runs them, from any state that a crash may have left.
- `queue`: whose turn it is to land.
- `workplace`: what each step does with git and with programs.
- `plans`: what a task has to pass here, and whether that is allowed.
- `sessions`: the node runs them for workers and ordinary sessions. The dispatcher does for its jobs.
- `land`: the caller runs the last of them for tasks that have ended.
"""
