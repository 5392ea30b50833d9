"""Cutting the end off a host's mail as a power cut can, and noting which messages lay there."""

import json
import os
import struct

from benchmarks.soak import cast

_HEADER = struct.Struct("<IQqH")
"""Of a record in the server's files: its length, its sequence, its time, and the length of its subject."""
_HAS_HEADERS = 1 << 31
_CHECKSUM_BYTES = 8


def cut_off(home, host, size):
    """Shorten the newest block of the mail stream. Gives the id, the text and the task of each message that it hit."""
    blocks = (home / "store/jetstream/$G/streams").glob(f"BUS_{host}*/msgs/*.blk")
    block = max(blocks, key=lambda path: int(path.stem))
    data = block.read_bytes()
    kept = max(len(data) - size, 0)
    os.truncate(block, kept)
    return [message for end, message in _messages(data) if end > kept]


def _messages(data):
    start = 0
    while start + _HEADER.size <= len(data):
        length, _, _, subject_length = _HEADER.unpack_from(data, start)
        end = start + (length & ~_HAS_HEADERS)
        if not start < end <= len(data):  # The kill has left this record unfinished.
            return
        record = data[start + _HEADER.size : end - _CHECKSUM_BYTES]
        payload_at = record.find(b'{"id"', subject_length)
        is_probe = cast.is_probe(record[:subject_length].decode())
        if payload_at >= 0 and not is_probe:  # Otherwise it notes a deletion, or an earlier repair wrote it.
            yield end, _describe(json.loads(record[payload_at:]))
        start = end


def _describe(fields):
    text = cast.text_of(fields["summary"], cast.with_host(fields["to"]))
    return {"id": fields["id"], "text": text, "task": fields.get("task_id"), "parent": fields.get("in_reply_to")}
