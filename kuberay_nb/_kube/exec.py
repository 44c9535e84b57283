"""A command in a container, as one stream: writes go to its input, and reads come from its output.

Version 4 of the protocol, which every API server speaks, cannot close the input. The command must
learn from the bytes themselves where they end.
"""

from __future__ import annotations

import contextlib
import io
import json
import selectors
import threading
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

from kuberay_nb._core.errors import Error, Forbidden, Unreachable
from kuberay_nb._core.redaction import masked_text
from kuberay_nb._core.timing import Deadline
from kuberay_nb._kube import paths
from kuberay_nb._kube.client import Client
from kuberay_nb._kube.errors import server_message
from kuberay_nb._kube.port_forward import Channels

_STDOUT, _STDERR, _STATUS = 1, 2, 3
_KEPT_ERROR_BYTES = 2**16


class Stopped(Error):
    """The caller gave up on a command, which may still run."""


class Exec(io.RawIOBase):
    """A running command. It fails after `silence` seconds with no output, or once `stop` is set."""

    def __init__(
        self,
        client: Client,
        namespace: str,
        pod: str,
        container: str,
        command: Sequence[str],
        *,
        silence: float,
        stop: threading.Event,
    ) -> None:
        self.silence, self.stop = silence, stop
        self._pending, self._errors, self._has_ended = bytearray(), bytearray(), False
        self._failure = "the connection was cut"
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), "true")
        query = urlencode({"container": container, "command": command, **streams}, doseq=True)
        path = f"{paths.core(namespace, 'pods', pod, 'exec')}?{query}"
        self._cleanup = contextlib.ExitStack()
        try:
            self._channels = Channels(client, path, what="An exec", timeout=silence)
        except Forbidden as error:
            if " cannot " not in server_message(error):
                raise
            raise Forbidden(
                f"Context {client.context!r} may not run commands in Pods. Ask the cluster's "
                f"administrator for get and create on pods/exec in namespace {namespace!r}. The "
                "role kuberay-nb-exec in docs/rbac-optional.yaml grants it."
            ) from None
        self._cleanup.callback(self._channels.close)
        self._channels.settimeout(silence)
        self._selector = self._cleanup.enter_context(selectors.DefaultSelector())
        self._selector.register(self._channels.sock, selectors.EVENT_READ)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """Read output. Its end raises, with the reason: the caller knows when it has had all."""
        silence = Deadline(self.silence)
        while not self._pending:
            if self._has_ended:
                said = masked_text(self._errors.decode(errors="replace")).strip()[-600:]
                raise Unreachable(f"It ended early: {(said or self._failure).rstrip('.')}.")
            if self._receive(silence.tick):
                silence = Deadline(self.silence)
            elif silence.passed:
                raise TimeoutError("timed out")
        size = min(len(buffer), len(self._pending))
        buffer[:size] = self._pending[:size]
        del self._pending[:size]
        return size

    def write(self, data: Any) -> int:
        self._channels.sendall(data)
        return len(data)

    def has_answered(self) -> bool:
        """Whether it has written output or ended. Does not wait."""
        self._receive(0)
        return bool(self._pending) or self._has_ended

    def close(self) -> None:
        self._cleanup.close()
        super().close()

    def _receive(self, seconds: float) -> bool:
        """Take in a frame, if one comes in that time. True if the command itself sent it."""
        if self.stop.is_set():
            raise Stopped("It was interrupted.")
        if self._has_ended or not (self._channels.is_buffered or self._selector.select(seconds)):
            return False
        frame = self._channels.read_frame()
        channel, payload = (frame[0], frame[1:]) if frame else (None, b"")
        if channel == _STDOUT:
            self._pending += payload
        elif channel == _STDERR:
            self._errors += payload.replace(b"\0", b"")
            del self._errors[:-_KEPT_ERROR_BYTES]
        elif channel == _STATUS and payload:
            with contextlib.suppress(ValueError, KeyError):
                self._failure = masked_text(json.loads(payload)["message"])
        self._has_ended = frame is None
        return frame != b""
