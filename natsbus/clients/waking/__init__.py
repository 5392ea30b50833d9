"""Waking an idle client. Which mail is due a wake is decided below, in `bus/waking/`.

A listener runs in one of two places:

- The client starts it: `natsbus watch` (`watch`), or a hook that sleeps (`hooks/listen.py`).
- The node runs it (`service`) and gives the client a fixed line, by a `Route`: `tmux`, or `codex/`.
"""
