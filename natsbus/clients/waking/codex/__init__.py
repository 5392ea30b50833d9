"""Waking Codex with `codex queue`, which starts a turn in an idle conversation. Codex calls those threads.

The command has two traps. It succeeds even if no terminal shows the thread, which then runs a turn unseen. And what
it queues is kept until the thread next runs. So one line is queued at a time, and only for a thread with a terminal.
"""
