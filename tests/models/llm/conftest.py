from contextlib import ExitStack

import pytest

from benchmarks.mock_llm import MockServer


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    pytest.importorskip("openai")
    monkeypatch.delenv("QE_RAY_LLM_KEY", raising=False)


@pytest.fixture
def serve():
    """Starts a mock that answers with a function of the request, or with these responses, the last one for good."""
    with ExitStack() as servers:

        def start(*responses):
            def in_turn(_):
                return responses[min(len(server.requests), len(responses)) - 1]

            server = servers.enter_context(MockServer(responses[0] if callable(responses[0]) else in_turn))
            return server

        yield start
