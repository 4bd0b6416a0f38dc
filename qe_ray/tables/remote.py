"""Waiting for an object store that is away for a while."""

import errno
import io
import random
import time
from collections.abc import Callable
from typing import IO, Any

from qe_ray.console import say
from qe_ray.errors import UserError

_PATIENCE_SECONDS = 300
_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 15
# botocore and aiohttp do not derive theirs from Python's, and are not imported unless a store needs them.
_CONNECTION_ERRORS = {
    "ConnectionError",
    "TimeoutError",
    "FSTimeoutError",
    "HTTPClientError",
    "IncompleteReadError",
    "ClientConnectionError",
    "ClientPayloadError",
}


def with_retries[T](call: Callable[[], T], label: str, seconds: float = _PATIENCE_SECONDS) -> T:
    """Repeats the call, with growing pauses, for up to `seconds` while the store behind `label` is away."""
    deadline = None
    pause = _FIRST_PAUSE_SECONDS
    while True:
        try:
            return call()
        except Exception as error:
            if not _may_pass(error):
                raise
            if deadline is None:
                deadline = time.monotonic() + seconds
                say(f"The store of {label} does not answer ({error}). Trying again for {seconds} seconds")
            elif time.monotonic() > deadline:
                raise UserError(
                    f"The store of {label} has not answered for {seconds} seconds ({error}). Check its "
                    "address and your network, then run the command again."
                ) from error
        time.sleep(pause * random.uniform(0.5, 1))  # so that many workers do not return all at once
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


def _may_pass(error: BaseException) -> bool:
    """True of a lost connection and of a busy or failing server; false of a missing file or a refused key."""
    kinds = {kind.__name__ for kind in type(error).__mro__}
    if kinds & {"FileNotFoundError", "PermissionError", "SSLError", "UserError"}:
        return False
    if kinds & _CONNECTION_ERRORS or getattr(error, "errno", None) == errno.EBUSY:
        return True
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:
        status = getattr(error, "code", None)
    if status in (408, 429, 500, 502, 503, 504):
        return True
    return error.__cause__ is not None and _may_pass(error.__cause__)


class PatientFile(io.RawIOBase):
    """A remote file whose reads go on from the same byte after the store has been away."""

    def __init__(self, file: IO[bytes], patiently: Callable[..., Any]) -> None:
        self._file = file
        self._patiently = patiently

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._file.seekable()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._file.seek(offset, whence)
        return self.tell()

    def tell(self) -> int:
        return self._file.tell()

    def readall(self) -> bytes:
        """In one request. RawIOBase would make one for each 8 KB."""
        return bytes(self._patiently(self._file.read))

    def readinto(self, buffer: Any) -> int:
        content = self._patiently(self._file.read, len(buffer))
        buffer[: len(content)] = content
        return len(content)
