"""For a model that embeds each text by itself: a word is suspect when nothing in the source is like it."""

from collections.abc import Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from qe_ray.engine.encoder import Encoder
from qe_ray.engine.packing import Batch
from qe_ray.models.explaining import Explanation, Part, words_and_tokens
from qe_ray.models.protocol import Rows, in_chunks
from qe_ray.models.tokens import Tokeniser

_DEFAULT_DEPTH = 5 / 6  # layer 10 of 12
_HELD_STATES = 512  # rows times layers: each token's vector is held until its row is done


class AlignmentExplainer:
    """A token's weight is one minus its best cosine with any source token. A word has that of its worst token."""

    method = "the cosine with the nearest source token"

    def __init__(self, tokeniser: Tokeniser, encoder: Encoder) -> None:
        self._tokeniser, self._encoder = tokeniser, encoder
        self.parts: Sequence[Part] = [Part(layer) for layer in range(len(encoder.blocks) + 1)]
        self.default_layer = min(round(_DEFAULT_DEPTH * encoder.shape.layers), len(encoder.blocks))

    @torch.inference_mode()
    def explain(self, rows: Rows, parts: Sequence[Part]) -> list[Explanation]:
        layers = [part.layer for part in parts]
        chunks = in_chunks(rows, _HELD_STATES // len(layers))
        return [explanation for chunk in chunks for explanation in self._explain(chunk, layers)]

    def _explain(self, rows: Rows, layers: list[int]) -> list[Explanation]:
        def unit_states(batch: Batch) -> Sequence[Tensor]:
            """(layers, tokens, hidden) for each sequence. The layers above the highest one do not run."""
            numbered = enumerate(islice(self._encoder.layers(batch, firsts_only=False), max(layers) + 1))
            kept = {number: functional.normalize(hidden.float()) for number, hidden in numbered if number in layers}
            return torch.stack([kept[layer] for layer in layers]).split(batch.bounds.diff().tolist(), dim=1)

        sides = self._tokeniser.sides([*rows["src_text"], *rows["tgt_text"]], offsets=True)
        sequences = [side.ids for side in sides.values()]
        states = dict(zip(sides, self._encoder.map_each(sequences, unit_states), strict=True))

        explanations = []
        for source, translation in zip(rows["src_text"], rows["tgt_text"], strict=True):
            spans, tokens = words_and_tokens(translation, sides[translation].offsets or [])
            source_states = states[source][:, 1:-1]  # without the special tokens
            if source_states.shape[1]:
                cosines = (states[translation] @ source_states.mT).amax(2).cpu().numpy()
            else:
                cosines = np.zeros((len(layers), tokens.shape[1]), np.float32)
            weights = (tokens[:, None] * (1 - cosines)).max(2)
            explanations.append(Explanation(spans, weights, sides[source].truncated or sides[translation].truncated))
        return explanations
