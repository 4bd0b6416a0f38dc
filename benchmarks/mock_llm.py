"""A stand-in for an OpenAI-compatible server, on this machine's loopback address."""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

TOKENS = 7  # that each completion claims to have used


@dataclass
class Request:
    """A request for a completion."""

    body: dict[str, Any]
    headers: dict[str, str]

    @property
    def prompt(self) -> str:
        return self.body["messages"][0]["content"]

    @property
    def translation(self) -> str:
        """Where the built-in prompts have it."""
        return json.loads(re.search(r'^Translation, in .*?: (".*")$', self.prompt, re.MULTILINE)[1])


@dataclass
class Response:
    """With status 0, the connection is closed without an answer."""

    status: int
    body: Any = ""
    headers: dict[str, str] = field(default_factory=dict)


def completion(content: Any, finish_reason: str = "stop") -> Response:
    text = json.dumps(content) if isinstance(content, dict | list) else content
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": finish_reason}
    return Response(200, {"object": "chat.completion", "choices": [choice], "usage": {"total_tokens": TOKENS}})


def failure(status: int, message: str = "failed", **headers: str) -> Response:
    return Response(status, {"error": {"message": message}}, headers)


class MockServer(ThreadingHTTPServer):
    """Inside a `with` block, it gives each request what `respond` returns, and keeps them all in `requests`."""

    request_queue_size = 1024

    def __init__(self, respond: Callable[[Request], Response], port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.respond, self.url = respond, f"http://127.0.0.1:{self.server_port}/v1"
        self.requests: list[Request] = []
        self.models: list[str] = []

    def __enter__(self) -> MockServer:
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: MockServer
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def handle(self) -> None:
        with suppress(ConnectionError):  # a client that was killed
            super().handle()

    def do_GET(self) -> None:
        self._send(Response(200, {"data": [{"id": name} for name in self.server.models]}))

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if not body:  # the client was killed after the headers
            return self._send(Response(0))
        if self.path != "/v1/chat/completions":
            return self._send(failure(404))
        request = Request(json.loads(body), {name.lower(): value for name, value in self.headers.items()})
        self.server.requests.append(request)
        return self._send(self.server.respond(request))

    def _send(self, response: Response) -> None:
        if not response.status:
            self.close_connection = True
            return
        body = (response.body if isinstance(response.body, str) else json.dumps(response.body)).encode()
        self.send_response(response.status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(body),
            **response.headers,
        }.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass
