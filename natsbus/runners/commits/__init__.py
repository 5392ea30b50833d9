"""Commits on their way between clones. The host that needs them asks for them, so none is ever forced on it.

`bases` is the sender's side, `starts` the executor's and `delivery` the delegator's. They all use `fetching`, which
asks the other host's `giving`. `service` runs in the node.
"""
