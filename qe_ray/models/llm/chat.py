"""Getting a reply out of a server that may be busy, away, or particular about its settings.

A failed request is a row's fault only if the server meanwhile answers the plain row: a short one that is known to
be good.
"""

import random
import threading
import time
from dataclasses import dataclass
from itertools import count, product
from typing import Any

from qe_ray.concurrency import pause
from qe_ray.console import say
from qe_ray.errors import UserError
from qe_ray.models.llm.server import OutageError, RejectedError, Reply, Server

_FIRST_CONTACT_SECONDS = 20  # until the server has shown itself, the URL may be a mistake
_OUTAGE_SECONDS = 3600
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30
_REMINDER_SECONDS = 60
_CRASHES_BETWEEN_PROBES, _PROBES_BEFORE_BLAME = 3, 3
_PROBE_TOKENS = 16


class RowRefusedError(Exception):
    """The server answers other rows, but not this one."""


@dataclass(frozen=True)
class _Dialect:
    """The settings that a server accepts. OpenAI's reasoning models take neither a temperature nor `max_tokens`."""

    has_schema: bool
    has_temperature: bool
    limit_name: str


_DIALECTS = [_Dialect(*each) for each in product((True, False), (True, False), ("max_tokens", "max_completion_tokens"))]


class Chat:
    """Asks one model for answers of one schema. Any number of threads may share it."""

    def __init__(self, server: Server, schema: dict[str, Any], plain_prompt: str) -> None:
        self.server, self._schema, self._plain_prompt = server, schema, plain_prompt
        self._dialect = _DIALECTS[0]
        self._lock = threading.Lock()
        self._tokens = 0
        self._has_contact = False
        self._answered_at = self._reminded_at = float("-inf")
        troubled_since = time.monotonic()
        for failures in count():
            try:
                listed = server.listed_models()
                break
            except OutageError as outage:
                self._wait(outage, failures, troubled_since)
        server.check_model(listed)
        self._has_contact |= bool(listed)

    def take_tokens(self) -> int:
        """How many were used since the last call, by any request."""
        with self._lock:
            tokens, self._tokens = self._tokens, 0
        return tokens

    def ask(self, prompt: str, temperature: float, token_limit: int | None) -> Reply:
        """Sends until there is a reply. Raises RowRefusedError, or a UserError where the row is not at fault."""
        troubled_since, failures, crashes = time.monotonic(), 0, 0
        while True:
            dialect = self._dialect
            try:
                try:
                    return self._send(dialect, prompt, temperature, token_limit)
                except RejectedError as rejection:
                    if self._settle_dialect() != dialect:
                        continue
                    if token_limit is None:
                        raise RowRefusedError(f"the server rejects it ({rejection})") from None
                    token_limit = None  # the prompt may fit the context if the server chooses the limit
            except OutageError as outage:
                crashes = crashes + 1 if outage.status == 500 else 0
                if crashes > _CRASHES_BETWEEN_PROBES * _PROBES_BEFORE_BLAME:
                    raise RowRefusedError(f"the server fails on it, and answers other rows ({outage})") from None
                if crashes and crashes % _CRASHES_BETWEEN_PROBES == 0:
                    if self._answers_plain_row():
                        failures = 0
                    else:
                        crashes = 0
                self._wait(outage, failures, troubled_since)
                failures += 1

    def _send(self, dialect: _Dialect, prompt: str, temperature: float, token_limit: int | None) -> Reply:
        pause(0)  # ends the call here if the job is stopping
        # Some chat templates have no place for a system message.
        request: dict[str, Any] = {"messages": [{"role": "user", "content": prompt}]}
        if dialect.has_schema:
            schema = {"name": "answer", "strict": True, "schema": self._schema}
            request["response_format"] = {"type": "json_schema", "json_schema": schema}
        if dialect.has_temperature:
            request["temperature"] = temperature
        if token_limit:
            request[dialect.limit_name] = token_limit
        reply = self.server.complete(request)
        with self._lock:
            self._tokens += reply.tokens
            self._has_contact, self._answered_at = True, time.monotonic()
        return reply

    def _settle_dialect(self) -> _Dialect:
        """The first dialect, from the present one on, in which the server answers the plain row."""
        rejections = []
        for dialect in _DIALECTS[_DIALECTS.index(self._dialect) :]:
            try:
                self._send(dialect, self._plain_prompt, 0, _PROBE_TOKENS)
            except RejectedError as rejection:
                rejections.append(rejection)
            else:
                return self._adopt(dialect)
        raise UserError(
            f"{self.server.url} rejects even a simple request for {self.server.served_name} ({rejections[-1]}). "
            "Check the model's name and the key."
        )

    def _adopt(self, dialect: _Dialect) -> _Dialect:
        with self._lock:
            earlier, self._dialect = self._dialect, dialect
        if earlier.has_schema and not dialect.has_schema:
            say(f"{self.server.url} takes no JSON schema, so the prompt alone asks for JSON")
        if earlier.has_temperature and not dialect.has_temperature:
            say(f"{self.server.served_name} takes no temperature, so its answers may differ from run to run")
        return dialect

    def _answers_plain_row(self) -> bool:
        try:
            self._send(self._dialect, self._plain_prompt, 0, _PROBE_TOKENS)
        except (OutageError, RejectedError):
            return False
        return True

    def _wait(self, outage: OutageError, failures: int, troubled_since: float) -> None:
        """Pauses before the next try, or gives up if the server has been silent for too long."""
        now = time.monotonic()
        with self._lock:
            self._has_contact |= outage.status is not None
            if is_news := now - self._reminded_at >= _REMINDER_SECONDS:
                self._reminded_at = now
        patience = _OUTAGE_SECONDS if self._has_contact else _FIRST_CONTACT_SECONDS
        seconds_left = max(troubled_since, self._answered_at) + patience - now
        if seconds_left <= 0:
            raise UserError(
                f"{self.server.url} gave no answer for {patience:,} seconds ({outage}). "
                "Check --llm-url and the server, and run the command again."
            ) from None
        if is_news:
            say(f"Waiting for {self.server.url} ({outage}). Requests are sent again for up to {patience:,} seconds.")
        backoff = min(_FIRST_PAUSE * 2 ** min(failures, 16), _LONGEST_PAUSE) * random.uniform(0.5, 1)
        pause(min(max(backoff, outage.retry_after), seconds_left))
