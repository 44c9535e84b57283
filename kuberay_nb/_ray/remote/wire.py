"""The messages between the kernel, the relay, the keepers and the warm processes.

A message is a JSON header, whose `kind` says what it is, and a body of bytes.
"""

from __future__ import annotations

import hashlib
import json
import struct
from typing import Any

PIECE_BYTES = 2**20
TOKEN_BYTES = 64
FAILURES = ("raised", "died", "lost")
"""The ways for a cell to end on one host that stop it on the others."""
# Not a `Struct`, which Ray could not pickle for its actors.
_SIZES, _SIZES_BYTES = ">II", 8


def message(kind: str, body: bytes = b"", **fields: Any) -> bytes:
    # A file's name that is not UTF-8 gives text that no notebook could show or save.
    header = json.dumps({"kind": kind, **fields}, ensure_ascii=False).encode(errors="replace")
    return struct.pack(_SIZES, len(header), len(body)) + header + body


def fingerprint(token: bytes) -> str:
    """What a token is checked against. It need not be secret."""
    return hashlib.sha256(token).hexdigest()


class Messages:
    """Cuts a stream into messages."""

    def __init__(self) -> None:
        self.buffer = bytearray()

    def feed(self, data: bytes) -> list[tuple[dict[str, Any], bytes]]:
        """The header and body of each message that these bytes complete."""
        self.buffer += data
        found = []
        while len(self.buffer) >= _SIZES_BYTES:
            header_bytes, body_bytes = struct.unpack_from(_SIZES, self.buffer)
            body = _SIZES_BYTES + header_bytes
            end = body + body_bytes
            if len(self.buffer) < end:
                break
            with memoryview(self.buffer) as view:
                found.append((json.loads(bytes(view[_SIZES_BYTES:body])), bytes(view[body:end])))
            del self.buffer[:end]
        return found
