"""Asks an LLM about each row until its answer is usable."""

import math
import threading
from collections.abc import Sequence

from qe_ray.concurrency import Workers
from qe_ray.errors import UserError
from qe_ray.models.llm.answers import UnusableAnswerError, without_thoughts
from qe_ray.models.llm.assignments import Verdict
from qe_ray.models.llm.chat import Chat, RowRefusedError
from qe_ray.models.llm.model import TEMPERATURES, LanguageModel
from qe_ray.models.llm.prompts import Row
from qe_ray.models.llm.server import Reply, Server
from qe_ray.models.protocol import PLAIN_ROW, Prediction, Rows

_ANSWER_TOKENS = 1024  # and one for each character of the row's longer text
_GROWTH_AFTER_CUT = 4  # a reasoning model needs the room
_FAILURES_BEFORE_CHECK = 32
_QUOTED_CHARACTERS = 80
_PLAIN_ROW = PLAIN_ROW | {"errors": "[]"}  # a post-editor reads that field too


class LanguageEngine:
    """A connection to the model's server. Any number of threads may share it."""

    def __init__(self, model: LanguageModel) -> None:
        self._model = model
        self._chat = Chat(Server(model.url, model.served_name), model.assignment.schema, self._prompt(_PLAIN_ROW))
        self._failures_in_a_row, self._lock = 0, threading.Lock()
        self._undelivered: dict[tuple[tuple[str, str], ...], Verdict] = {}

    def predict(self, rows: Rows) -> Prediction:
        each_row = [dict(zip(rows, values, strict=True)) for values in zip(*rows.values(), strict=True)]
        results = [self._result(each_row[0])] if len(each_row) == 1 else self._results(each_row)
        blank = Verdict(math.nan, dict.fromkeys(self._model.details))
        verdicts = [result if isinstance(result, Verdict) else blank for result in results]
        return Prediction(
            [verdict.score for verdict in verdicts],
            tokens=self._chat.take_tokens(),
            extras={name: [verdict.details[name] for verdict in verdicts] for name in self._model.details},
            failures={index: result for index, result in enumerate(results) if isinstance(result, str)},
        )

    def _results(self, rows: Sequence[Row]) -> list[Verdict | str]:
        """A Scorer has no parts, so the answers of a call that fails wait here for the call to be repeated."""

        def numbered_result(index: int) -> tuple[int, Verdict | str]:
            key = tuple(rows[index].items())
            result = self._undelivered.get(key) or self._result(rows[index])
            if isinstance(result, Verdict):
                self._undelivered[key] = result
            return index, result

        with Workers(numbered_result, range(len(rows)), min(len(rows), self._model.concurrency)) as workers:
            workers.wait()
        results = [result for _, result in sorted(workers.arrived())]
        if all(isinstance(result, Verdict) for result in results):
            self._undelivered.clear()
        return results

    def _result(self, row: Row) -> Verdict | str:
        """A verdict, or why there is none. A model that fails on every row must not be paid for them all."""
        result = self._attempts(row)
        with self._lock:
            self._failures_in_a_row = 0 if isinstance(result, Verdict) else self._failures_in_a_row + 1
            if needs_check := self._failures_in_a_row == _FAILURES_BEFORE_CHECK:
                self._failures_in_a_row = 0
        if needs_check and isinstance(problem := self._attempts(_PLAIN_ROW), str):
            raise UserError(
                f"{self._model.name} fails on row after row, and on a simple test row too: {problem}. "
                "Choose another model or prompt, or a server that obeys JSON schemas."
            )
        return result

    def _attempts(self, row: Row) -> Verdict | str:
        prompt = self._prompt(row)
        token_limit = _ANSWER_TOKENS + max(len(row["src_text"]), len(row["tgt_text"]))
        for temperature in TEMPERATURES:
            try:
                reply = self._chat.ask(prompt, temperature, token_limit)
                return self._verdict(reply, row)
            except RowRefusedError as refusal:
                return str(refusal)
            except UnusableAnswerError as error:
                problem = error
                if reply.finish_reason == "length":
                    token_limit *= _GROWTH_AFTER_CUT
        excerpt = self._chat.server.without_key(reply.text)[:_QUOTED_CHARACTERS]
        return f"none of {len(TEMPERATURES)} answers was usable; the last one {problem} ({excerpt!r})"

    def _verdict(self, reply: Reply, row: Row) -> Verdict:
        if reply.finish_reason in ("length", "model_length", "content_filter", "error", "abort"):
            raise UnusableAnswerError(f"was cut off, for the reason `{reply.finish_reason}`")
        return self._model.assignment.read(without_thoughts(reply.text, row.values()), row)

    def _prompt(self, row: Row) -> str:
        prompt = self._model.prompt
        return (prompt if "ref_text" in row else prompt.without_reference()).filled(row)
