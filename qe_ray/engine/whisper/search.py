"""Beam search over windows of 30 seconds. It chooses as transformers' `generate` does, and one beam is greedy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from qe_ray.engine.whisper.layout import SpecialTokens
from qe_ray.engine.whisper.network import Decoding, Network

_LOOP_TOKENS, _LOOP_DISTINCT = 64, 6  # a beam is stuck once its last 64 tokens hold only 6 different ones


class Beam(NamedTuple):
    """One way of transcribing a window: the tokens after the prompt, so far."""

    tokens: list[int]
    log_probability: float
    parent: int  # the beam of the step before that it goes on from

    @property
    def mean(self) -> float:
        """The log probability per token, by which beams of different lengths are compared."""
        return self.log_probability / len(self.tokens)


@dataclass
class Search:
    """The state of one window's search, and at the end its result."""

    language: int | None  # its token; None in a model that knows only English
    no_speech_probability: float
    running: list[Beam]
    finished: list[Beam] = field(default_factory=list)  # the best first

    def advance(self, candidates: Sequence[Beam], width: int, end: int, is_last_step: bool) -> None:
        """`candidates` are the best 2 * `width` continuations, so that enough of them do not end here."""
        latest = candidates[0].tokens[-_LOOP_TOKENS:]
        is_stuck = len(latest) == _LOOP_TOKENS and len(set(latest)) <= _LOOP_DISTINCT
        must_stop = is_last_step or is_stuck
        ended = [beam for beam in candidates[:width] if beam.tokens[-1] == end or must_stop]
        self.finished = sorted(self.finished + ended, key=lambda beam: -beam.mean)
        self.running = [beam for beam in candidates if beam.tokens[-1] != end][:width]
        if must_stop or (len(self.finished) >= width and self.running[0].mean <= self.finished[width - 1].mean):
            self.running = []


@torch.inference_mode()
def search_windows(
    network: Network,
    special: SpecialTokens,
    spectrograms: Tensor,
    languages: Sequence[int | None],
    width: int,
    timestamps: bool,
) -> list[Search]:
    """A window whose language is None gets the one that the model finds likeliest."""
    decoding = Decoding(network, spectrograms)

    def step(tokens: Sequence[int | None]) -> Tensor:
        return decoding.step(torch.tensor(tokens, device=network.device))

    logits = step([special.start] * len(languages))
    no_speech = logits.softmax(1)[:, special.no_speech].tolist()
    prompt: list[Sequence[int | None]] = []
    if language_tokens := list(special.languages.values()):
        likeliest = [language_tokens[index] for index in logits[:, language_tokens].argmax(1).tolist()]
        languages = [given or detected for given, detected in zip(languages, likeliest, strict=True)]
        prompt += [languages, [special.transcribe] * len(languages)]
    if not timestamps:
        prompt.append([special.no_timestamps] * len(languages))
    for tokens in prompt:
        logits = step(tokens)

    searches = [
        Search(language, doubt, [Beam([], 0.0, 0)]) for language, doubt in zip(languages, no_speech, strict=True)
    ]
    active = searches
    for steps_left in range(network.shape.decoder.positions - len(prompt) - 1, 0, -1):
        beams = [beam for search in active for beam in search.running]
        scores = _allowed(logits.log_softmax(1), beams, special, timestamps)
        for search, candidates in zip(active, _best_continuations(scores, beams, len(active), 2 * width), strict=True):
            search.advance(candidates, width, special.end, is_last_step=steps_left == 1)
        if not (kept := _still_running(active)):
            break
        active = [active[place] for place in kept]
        beams = [beam for search in active for beam in search.running]
        decoding.continue_with(kept, torch.tensor([beam.parent for beam in beams], device=network.device))
        logits = step([beam.tokens[-1] for beam in beams])
    return searches


def _best_continuations(scores: Tensor, beams: Sequence[Beam], windows: int, count: int) -> list[list[Beam]]:
    """The `count` best ways to add a token to each window's beams, the best first."""
    beams_per_window = len(beams) // windows
    best_scores, best_tokens = scores.topk(count)
    so_far = torch.tensor([beam.log_probability for beam in beams], device=scores.device)
    totals, places = (best_scores + so_far[:, None]).view(windows, -1).topk(count)
    tokens = best_tokens.view(windows, -1).gather(1, places)
    parents = places // count + beams_per_window * torch.arange(windows, device=scores.device)[:, None]
    return [
        [Beam([*beams[parent].tokens, token], total, parent) for parent, token, total in zip(*window, strict=True)]
        for window in zip(parents.tolist(), tokens.tolist(), totals.tolist(), strict=True)
    ]


def _still_running(searches: Sequence[Search]) -> list[int]:
    """The places of the unfinished searches. The last one fills each gap, since moving a window's audio is slow."""
    places = list(range(len(searches)))
    for place in reversed(range(len(searches))):
        if not searches[place].running:
            places[place] = places[-1]
            places.pop()
    return places


def _allowed(scores: Tensor, beams: Sequence[Beam], special: SpecialTokens, timestamps: bool) -> Tensor:
    """The log probabilities, with minus infinity for each token that may not come next."""
    scores[:, special.suppressed] = -math.inf
    if not beams[0].tokens:
        scores[:, special.suppressed_first] = -math.inf
    if not timestamps:
        return scores
    first = special.first_timestamp
    scores[:, special.no_timestamps] = -math.inf
    for row, beam in zip(scores, beams, strict=True):
        _keep_timestamps_in_order(row, beam.tokens, special)
    timestamp_is_due = scores[:, first:].logsumexp(1) > scores[:, :first].amax(1)
    scores[:, :first].masked_fill_(timestamp_is_due[:, None], -math.inf)
    return scores


def _keep_timestamps_in_order(scores: Tensor, tokens: list[int], special: SpecialTokens) -> None:
    """Each segment is a timestamp, some text and a later timestamp, and none starts before the last one ends."""
    first = special.first_timestamp
    if not tokens:
        scores[:first] = -math.inf
        scores[first + special.latest_first_timestamp + 1 :] = -math.inf
    elif tokens[-1] < first:  # within a segment
        scores[first : max(first, *tokens) + 1] = -math.inf
    elif len(tokens) == 1 or tokens[-2] >= first:  # a segment has just started
        scores[first:] = -math.inf
    else:  # a segment has just ended
        scores[: special.end] = -math.inf
        scores[first : tokens[-1]] = -math.inf
