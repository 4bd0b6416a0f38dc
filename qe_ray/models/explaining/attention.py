"""For a model that reads both texts at once: a word is suspect when the other tokens attend to it strongly.

The method is that of Treviso et al., "IST-Unbabel 2021 Submission for the Explainable Quality Estimation Shared Task".
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from qe_ray.engine.attention import bias_matrix
from qe_ray.engine.packing import Batch
from qe_ray.models.explaining import Explanation, Part, words_and_tokens
from qe_ray.models.protocol import Rows

if TYPE_CHECKING:
    from qe_ray.engine.encoder import Encoder
    from qe_ray.engine.t5 import T5Encoder
    from qe_ray.models.comet.tokens import CometTokeniser

_DEFAULT_DEPTH = 3 / 4  # layer 18 of 24


class JointInput(NamedTuple):
    """A row as the encoder reads it."""

    ids: list[int]
    offsets: Sequence[tuple[int, int]] | np.ndarray  # of its first tokens, counted from the translation's start
    truncated: bool


class AttentionExplainer:
    """A token's weight is the mean attention that it gets, times the norm of its value. A word has its tokens' sum."""

    method = "attention times the norm of the value"

    def __init__(
        self, encoder: Encoder | T5Encoder, tokenise: Callable[[Rows], list[JointInput]], bias: Tensor | None = None
    ) -> None:
        """`bias` is the encoder's relative-position bias, if it has one."""
        self._encoder, self._tokenise, self._bias = encoder, tokenise, bias
        layers, heads = range(1, len(encoder.blocks) + 1), range(1, encoder.shape.heads + 1)
        self.parts: Sequence[Part] = [Part(layer, head) for layer in layers for head in heads]
        self.default_layer = min(round(_DEFAULT_DEPTH * encoder.shape.layers), len(encoder.blocks))

    @torch.inference_mode()
    def explain(self, rows: Rows, parts: Sequence[Part]) -> list[Explanation]:
        inputs = self._tokenise(rows)
        token_weights = self._encoder.map_each([row.ids for row in inputs], lambda batch: self._weigh(batch, parts))
        explanations = []
        for translation, row, weights in zip(rows["tgt_text"], inputs, token_weights, strict=True):
            spans, tokens = words_and_tokens(translation, row.offsets)
            explanations.append(Explanation(spans, tokens @ weights[: len(row.offsets)], row.truncated))
        return explanations

    def _weigh(self, batch: Batch, parts: Sequence[Part]) -> list[np.ndarray]:
        """(tokens, parts) for each sequence. The layers above the highest part do not run."""
        layers, columns = {part.layer for part in parts}, {}

        def watch(layer: int, qkv: Tensor) -> None:
            if layer in layers:
                by_head = _attention_times_norm(qkv.float(), batch, self._bias).unbind(1)
                columns.update({Part(layer, head): column for head, column in enumerate(by_head, 1)})

        for _ in islice(self._encoder.layers(batch, firsts_only=False, watch=watch), max(layers) + 1):
            pass
        weights = torch.stack([columns[part] for part in parts], 1).cpu().numpy()
        return np.split(weights, batch.bounds[1:-1].tolist())


def _attention_times_norm(qkv: Tensor, batch: Batch, bias: Tensor | None) -> Tensor:
    """(tokens, 3, heads, size) -> (tokens, heads)."""
    received = []
    for start, count, length in batch.runs:
        query, key, _ = qkv[start : start + count * length].unflatten(0, (count, length)).permute(2, 0, 3, 1, 4)
        logits = query @ key.mT / qkv.shape[3] ** 0.5
        if bias is not None:
            logits += bias_matrix(bias, length)
        received.append(logits.softmax(3).mean(2).mT.flatten(0, 1))
    return torch.cat(received) * torch.linalg.vector_norm(qkv[:, 2], dim=2)


def comet_inputs(tokeniser: CometTokeniser, rows: Rows) -> list[JointInput]:
    """The translation opens the sequence. With a reference, it is the sequence that has all three texts."""
    sides = tokeniser.sides(rows["tgt_text"], offsets=True)
    return [
        JointInput(row.sequences[-1], tokeniser.offsets_read(sides[text]), row.truncated)
        for text, row in zip(rows["tgt_text"], tokeniser.joint_rows(rows), strict=True)
    ]
