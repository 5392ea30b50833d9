"""The operations. `api.Bus` is their public face. What a listener needs imports no pydantic."""
