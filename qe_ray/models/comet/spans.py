"""xCOMET's error spans and the MQM score that they add up to."""

from collections.abc import Sequence
from itertools import groupby
from typing import TypedDict

import numpy as np


class Span(TypedDict):
    """An error in a translation. The offsets count characters."""

    start: int
    end: int
    text: str
    severity: str
    confidence: float


_PENALTY = {"minor": 1, "major": 5, "critical": 10}
_WORST = 25


def span(text: str, start: int, end: int, severity: str, confidence: float) -> Span:
    """Takes its text from its offsets, so that the two always agree."""
    return {"start": start, "end": end, "text": text[start:end], "severity": severity, "confidence": confidence}


def decode_spans(
    text: str, offsets: Sequence[tuple[int, int]], probabilities: np.ndarray, labels: Sequence[str]
) -> list[Span]:
    """A span is a run of tokens whose likeliest label is an error; its first token gives the severity."""
    choices, confidences = probabilities.argmax(1), probabilities.max(1)
    spans, first = [], 0
    for is_error, run in groupby((choices > 0).tolist()):
        stop = first + len(list(run))
        if is_error and stop < len(choices):  # as in xCOMET, a span still open at the end does not count
            severity, confidence = labels[choices[first] - 1], float(confidences[first:stop].mean())
            spans.append(span(text, offsets[first][0], offsets[stop - 1][1], severity, confidence))
        first = stop
    return spans


def mqm_score(spans: Sequence[Span]) -> float:
    return (_WORST - min(_WORST, sum(_PENALTY.get(span["severity"], 0) for span in spans))) / _WORST
