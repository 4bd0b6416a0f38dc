"""Servers that fail, jobs that end early, and where text and keys go."""

import signal
import socket
import subprocess
import sys
import threading
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import qe_ray
from benchmarks.mock_llm import TOKENS, MockServer, Response, completion, failure
from qe_ray import UserError
from qe_ray.models.llm.address import checked_url, key_for
from tests.helpers import wait_for

KEY = "sk-not-a-real-key"


def numbers(count):
    return pa.table({"src_text": ["Number"] * count, "tgt_text": list(map(str, range(count)))})


def echo(request):
    """A row's score is its translation. The plain row, with which the server is checked, gets 100."""
    return completion({"score": int(request.translation) if request.translation.isdigit() else 100})


def scores(server, count, output=None, model="da:m", **options):
    return qe_ray.score(numbers(count), output, model=model, llm_url=server.url, **options)["qe_score"].to_pylist()


@pytest.mark.parametrize(
    "outage", [failure(429), failure(500), failure(503), Response(0), Response(200, {"error": "overloaded"})]
)
def test_an_outage_is_waited_out(serve, outage):
    assert scores(serve(outage, outage, completion("7")), 1) == [7]


def test_retry_after_is_obeyed(serve):
    times = []

    def respond(request):
        times.append(time.monotonic())
        return failure(429, retry_after="0.6") if len(times) == 1 else echo(request)

    assert scores(serve(respond), 1) == [0]
    assert times[1] - times[0] >= 0.6


def test_a_server_that_starts_late_is_waited_for(caplog):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    caplog.set_level("INFO", "qe_ray")
    scorers = []
    client = threading.Thread(target=lambda: scorers.append(qe_ray.Scorer("da:m", llm_url=f"http://127.0.0.1:{port}")))
    client.start()
    wait_for(lambda: "Waiting for" in caplog.text)
    with MockServer(echo, port):
        client.join()
        assert scorers[0].score(["a"], ["5"]).tolist() == [5]


@pytest.mark.parametrize("status", [400, 500])
def test_a_row_is_blamed_only_while_the_server_answers_others(serve, status):
    server = serve(lambda request: failure(status, "too long") if request.translation == "1" else echo(request))
    assert scores(server, 3, on_error="skip") == [0, None, 2]


@pytest.mark.parametrize(
    ("response", "complaint"),
    [
        (failure(401), "asks for a key"),
        (failure(404), "does not serve m"),
        (failure(429, "insufficient_quota"), "out of credit"),
        (failure(400, "no such model"), "rejects even a simple request"),
        (completion("Hello!"), "fails on row after row"),
    ],
)
def test_a_fault_of_the_setup_stops_even_a_job_that_skips_rows(serve, response, complaint):
    server = serve(response)
    with pytest.raises(UserError, match=complaint):
        scores(server, 1000, on_error="skip", llm_concurrency=2)
    assert len(server.requests) < (150 if response.status == 200 else 20)


def test_a_server_with_another_model_does_not_stand_in(serve):
    server = serve(echo)
    server.models = ["/models/Tower-9B.gguf"]
    with pytest.raises(UserError, match=r"has no model Tower-72B\. It serves /models/Tower-9B"):
        scores(server, 1, model="da:Tower-72B")
    assert not server.requests
    assert scores(server, 1, model="da:Tower-9B") == [0]


@pytest.mark.parametrize("refused", [{"response_format"}, {"temperature", "max_tokens"}])
def test_settings_that_the_server_lacks_are_left_out(serve, refused):
    server = serve(lambda request: failure(400) if refused & set(request.body) else echo(request))
    assert scores(server, 5, llm_concurrency=1) == list(range(5))
    assert {"response_format", "temperature", "max_tokens"} - set(server.requests[-1].body) == refused


def test_a_short_context_is_left_to_the_server(serve):
    server = serve(lambda request: failure(400) if request.body.get("max_tokens", 0) > 500 else echo(request))
    assert scores(server, 2) == [0, 1]


def test_the_environment_does_not_choose_the_server_or_lend_it_secrets(serve, monkeypatch):
    server, other = serve(echo), serve(echo)
    for name in ("OPENAI_BASE_URL", "HTTP_PROXY", "http_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, other.url)
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"Authorization: {KEY}\nX-Secret: {KEY}")
    with pytest.raises(UserError, match="There is no default"):
        qe_ray.score(numbers(1), model="da:m")
    with pytest.raises(UserError, match="redirects to"):
        scores(serve(Response(307, headers={"Location": f"{other.url}/chat/completions"})), 1)
    assert scores(server, 1) == [0]
    assert not other.requests
    assert KEY not in str(server.requests) and "authorization" not in server.requests[0].headers

    assert key_for("https://api.openai.com/v1") == KEY  # which only reads the address
    assert not any(map(key_for, ["http://api.openai.com/v1", "https://api.openai.com.example/v1"]))


def test_the_key_reaches_the_server_and_nothing_else(serve, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("QE_RAY_LLM_KEY", f"{KEY}\n")
    server = serve(completion("1"), failure(401, f"{KEY} has expired"))
    pq.write_table(numbers(2), table := tmp_path / "rows.parquet")
    code, _, errors = cli("score", table, "--model", "da:m", "--llm-url", server.url, "-o", tmp_path / "out")
    assert code == 2 and "refuses the key" in errors and f"used {TOKENS} tokens" in errors
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert KEY not in errors
    assert not any(KEY.encode() in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


@pytest.mark.parametrize(
    "url", [f"http://me:{KEY}@localhost/v1", f"http://localhost/v1?key={KEY}", KEY, "http://[", "http://a:b"]
)
def test_a_faulty_url_is_refused_and_not_repeated(url):
    with pytest.raises(UserError) as refusal:
        checked_url(url)
    assert KEY not in str(refusal.value)


def test_a_url_may_be_given_in_the_usual_ways():
    endings = ["", "/", "/v1/", "/v1/chat/completions"]
    assert {checked_url(f"http://localhost:8000{ending}") for ending in endings} == {"http://localhost:8000/v1"}


def test_answers_in_flight_survive_a_fatal_error(serve, tmp_path):
    all_sent = threading.Barrier(4, timeout=30)

    def respond(request):
        all_sent.wait()
        time.sleep(0 if request.translation == "0" else 0.3)
        return failure(402) if request.translation == "0" else echo(request)

    with pytest.raises(UserError, match="out of credit"):
        scores(serve(respond), 6, tmp_path, llm_concurrency=4)
    server = serve(echo)
    assert scores(server, 6, tmp_path) == list(range(6))
    assert sorted(request.translation for request in server.requests) == ["0", "4", "5"]


def test_an_unusable_row_stops_the_job_by_name_and_the_rest_is_kept(serve, tmp_path):
    with pytest.raises(UserError, match=r"row 2 cannot be scored: none of 3 answers was usable.*'Sorry'"):
        scores(serve(lambda request: completion("Sorry") if request.translation == "1" else echo(request)), 4, tmp_path)
    server = serve(echo)
    assert scores(server, 4, tmp_path) == list(range(4))
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("command", "ending"), [("score", signal.SIGKILL), ("score", signal.SIGINT), ("postedit", signal.SIGKILL)]
)
def test_no_answer_that_has_arrived_is_paid_for_again(serve, cli, tmp_path, command, ending):
    def answer(request):
        return completion({"score": int(request.translation), "translation": f"Nr. {request.translation}"})

    server = serve(
        lambda request: answer(request) if int(request.translation) < 20 else failure(429, retry_after="600")
    )
    pq.write_table(
        numbers(30).append_column("qe_score" if command == "postedit" else "other", [[0] * 30]),
        tmp_path / "rows.parquet",
    )
    arguments = [command, tmp_path / "rows.parquet", "--llm-url", server.url, "--llm-concurrency", 4]
    if command == "score":
        arguments += ["--model", "da:m", "-o", tmp_path / "out"]
    else:
        arguments += ["--model", "m", "--below", 1, "-o", tmp_path / "out" / "scores.parquet"]
    with subprocess.Popen([sys.executable, "-m", "qe_ray", *map(str, arguments)], preexec_fn=_heed_interrupts) as job:
        try:
            wait_for(lambda: len(server.requests) == 24)  # every thread is done with the answers before these
            job.send_signal(ending)
            assert job.wait(60) == (130 if ending == signal.SIGINT else -ending)
        finally:
            job.kill()
    (parts,) = tmp_path.rglob("parts/*")
    (parts / f"journal-1-{'0' * 32}").write_bytes(b"\xff" * 9)  # as if killed in the middle of a write

    server.respond, server.requests = answer, []
    assert cli(*arguments)[0] == 0
    assert sorted(int(request.translation) for request in server.requests) == list(range(20, 30))
    result = pq.read_table(tmp_path / "out" / "scores.parquet")
    if command == "score":
        assert result["qe_score"].to_pylist() == list(range(30))
    else:
        assert result["tgt_text"].to_pylist()[1::2] == [f"Nr. {number}" for number in range(30)]
    assert not list(tmp_path.rglob("journal-*"))


def _heed_interrupts():
    """A shell has its background jobs, such as this test perhaps, ignore them."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
