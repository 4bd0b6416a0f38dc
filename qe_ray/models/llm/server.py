"""One request to an OpenAI-compatible server, and what each way of failing means."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

import openai

from qe_ray.errors import UserError
from qe_ray.models.llm.address import KEY_VARIABLE, key_for

_TIMEOUT = openai.Timeout(600, connect=10)
_QUOTED_CHARACTERS = 300
_SENT_HEADERS = {"host", "accept", "accept-encoding", "connection", "content-length", "content-type", "user-agent"}
_OUT_OF_CREDIT = "insufficient_quota"  # OpenAI sends it with the status of a rate limit, but waiting does not help
_ABOUT_THE_SCHEMA = re.compile("response_format|json_schema")  # some servers give status 500 for what they lack


class OutageError(Exception):
    """The server cannot answer now, but may later."""

    def __init__(self, problem: str, status: int | None = None, retry_after: float = 0) -> None:
        super().__init__(problem)
        self.status, self.retry_after = status, retry_after


class RejectedError(Exception):
    """The server will never take this request, because of its text or of its settings."""


@dataclass(frozen=True)
class Reply:
    """What the model wrote, and how many tokens the server counted for the request and the answer."""

    text: str
    finish_reason: str | None
    tokens: int


class Server:
    """One model on a server. A request raises OutageError, RejectedError, or a UserError if none can succeed."""

    def __init__(self, url: str, served_name: str) -> None:
        self.url, self.served_name, self._key = url, served_name, key_for(url)
        self._idle_clients: list[openai.OpenAI] = []

    def listed_models(self) -> list[list[str]]:
        """The name and aliases of each model that it lists. Not every server has a list."""
        try:
            with self._client() as client:
                models = json.loads(client.get("/models", cast_to=bytes))["data"]
            return [[str(name) for name in (model["id"], *(model.get("aliases") or ()))] for model in models]
        except openai.APIConnectionError as error:
            raise self._unreachable(error) from None
        except openai.APIStatusError as error:
            if error.status_code == 503:  # it is still loading its model
                raise self._meaning_of(error) from None
            return []
        except (ValueError, KeyError, TypeError):
            return []

    def check_model(self, listed: list[list[str]]) -> None:
        """Refuses a server whose only model is another one. llama.cpp, for one, would answer under any name."""
        if len(listed) == 1 and _bare(self.served_name) not in map(_bare, listed[0]):
            served = self._quoted(listed[0][0])
            raise UserError(
                f"{self.url} has no model {self.served_name}. It serves {served}. "
                f"To use that one, put {served} in place of {self.served_name} in --model."
            )

    def complete(self, request: dict[str, Any]) -> Reply:
        try:
            with self._client() as client:  # `chat.completions.create` would spend as long again on its types
                body = client.post("/chat/completions", cast_to=bytes, body={"model": self.served_name, **request})
        except openai.APIConnectionError as error:
            raise self._unreachable(error) from None
        except openai.APIStatusError as error:
            raise self._meaning_of(error) from None
        try:
            return _reply(json.loads(body))
        except (ValueError, LookupError, TypeError, AttributeError):
            text = self._quoted(body.decode(errors="replace"))
            raise OutageError(f"its answer is not a chat completion: {text}") from None

    def without_key(self, text: str) -> str:
        """The text with the key hidden, since servers repeat a wrong key in their error messages."""
        return text.replace(self._key, "[the key]") if self._key else text

    @contextmanager
    def _client(self) -> Iterator[openai.OpenAI]:
        """A client for one request at a time. A shared one would search all its connections for every request."""
        try:
            client = self._idle_clients.pop()
        except IndexError:
            is_encrypted = self.url.startswith("https:")
            http_client = openai.DefaultHttpxClient(
                follow_redirects=False,
                trust_env=is_encrypted,  # for a proxy, which cannot read what it passes on
                verify=is_encrypted,  # loading the certificates is slow
                event_hooks={"request": [self._set_headers]},
            )
            client = openai.OpenAI(
                base_url=self.url, api_key="unused", max_retries=0, timeout=_TIMEOUT, http_client=http_client
            )
        try:
            yield client
        finally:
            self._idle_clients.append(client)

    def _set_headers(self, request: Any) -> None:
        """The client adds headers from OPENAI_* variables, which are not meant for this server."""
        for name in set(request.headers) - _SENT_HEADERS:
            del request.headers[name]
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"

    def _unreachable(self, error: Exception) -> OutageError:
        return OutageError(self._quoted(str(error.__cause__ or "") or str(error)))

    def _meaning_of(self, error: openai.APIStatusError) -> Exception:
        status, text = error.status_code, error.response.text
        message = error.body.get("message") if isinstance(error.body, dict) else None
        problem = f"status {status}: {self._quoted(str(message or text))}"
        if status in (401, 403):
            if self._key:
                return UserError(f"{self.url} refuses the key ({problem}). Put the right one in {KEY_VARIABLE}.")
            return UserError(f"{self.url} asks for a key ({problem}). Put it in the variable {KEY_VARIABLE}.")
        if status == 402 or _OUT_OF_CREDIT in text:
            return UserError(f"The account at {self.url} is out of credit ({problem}). Add some, and try again.")
        if status in (400, 413, 422) or (status == 500 and _ABOUT_THE_SCHEMA.search(text)):
            return RejectedError(problem)
        if status in (408, 409, 425, 429) or (status >= 500 and status != 501):
            return OutageError(problem, status, _retry_after(error.response.headers.get("retry-after", "")))
        if status < 400:
            place = self._quoted(error.response.headers.get("location", "another address"))
            return UserError(f"{self.url} redirects to {place}. If your text may go there, give that as --llm-url.")
        return UserError(
            f"{self.url} does not serve {self.served_name} ({problem}). Check the model's name, and --llm-url, "
            "which usually ends in /v1."
        )

    def _quoted(self, text: str) -> str:
        printable = "".join(each if each.isprintable() else " " for each in self.without_key(text)[:_QUOTED_CHARACTERS])
        return " ".join(printable.split())


def _reply(completion: Any) -> Reply:
    choice, usage = completion["choices"][0], completion.get("usage") or {}
    content = choice["message"].get("content") or ""
    if isinstance(content, list):
        content = "".join(part.get("text", "") for part in content)
    tokens = usage.get("total_tokens") or (usage.get("prompt_tokens") or 0) + (usage.get("completion_tokens") or 0)
    return Reply(str(content), choice.get("finish_reason"), int(tokens))


def _bare(name: str) -> str:
    """The name without its folder, the suffix that llama.cpp keeps, or the tag that Ollama adds."""
    return name.lower().rpartition("/")[2].removesuffix(".gguf").removesuffix(":latest")


def _retry_after(header: str) -> float:
    """The header holds seconds or a date."""
    with suppress(ValueError):
        return float(header)
    with suppress(ValueError):
        return parsedate_to_datetime(header).timestamp() - time.time()
    return 0
