"""Running a call in the node, which has done its imports and is connected already.

The caller's end is the thin client: `call`, `relay`, `connection`, `input`, `jsonrpc` and `protocol`. Python's start is
nearly all that a call costs there, so these import as little as they can. `typing`, `json` or `socket` would each
cost more than the call itself. The node's end starts at `server`.
"""
