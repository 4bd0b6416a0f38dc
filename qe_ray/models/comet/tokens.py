"""The texts of a row as one sequence, cut exactly as unbabel-comet cuts them."""

from typing import NamedTuple

from qe_ray.models.comet.checkpoint import Checkpoint
from qe_ray.models.protocol import Rows
from qe_ray.models.tokens import Side, Tokeniser


class JointRow(NamedTuple):
    """A row as the encoder of COMETKiwi or xCOMET sees it."""

    sequences: list[list[int]]  # translation and source; with a reference, also that pair and all three
    truncated: bool
    translation: Side


class CometTokeniser(Tokeniser):
    """A COMET checkpoint's tokenizer, with that checkpoint's limits."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint.tokenizer_path, checkpoint.settings.side_limit)
        self.settings = checkpoint.settings

    def sequences(self, rows: Rows) -> list[list[int]]:
        if not self.settings.joint:
            return super().sequences(rows)
        if self.settings.needs_reference and "ref_text" not in rows:  # int8's fixed text has none
            rows = {**rows, "ref_text": rows["src_text"]}
        return [sequence for row in self.joint_rows(rows) for sequence in row.sequences]

    def joint_rows(self, texts: Rows) -> list[JointRow]:
        """`<s> translation </s></s> source </s>`, cut at the end, so that the source is lost first."""
        contexts = [texts["src_text"]] if "src" in self.settings.segments else []
        if "ref_text" in texts:
            contexts.append(texts["ref_text"])
        translations = self.sides(texts["tgt_text"], offsets=bool(self.settings.span_labels))
        others = self.sides(text for column in contexts for text in column)
        limit, rows = self.settings.joint_limit, []
        for text, *context in zip(texts["tgt_text"], *contexts, strict=True):
            translation, tails = translations[text], []
            start, truncated = self._without_padding(translation.ids), translation.truncated
            for other in context:
                side = others[other]
                tails.append(start[-1:] + self._without_padding(side.ids)[1:])
                truncated |= side.truncated
            if len(tails) == 2:
                tails.append(tails[0] + tails[1])
            truncated |= len(start) + len(tails[-1]) > limit
            rows.append(JointRow([(start + tail)[:limit] for tail in tails], truncated, translation))
        return rows

    def offsets_read(self, side: Side) -> list[tuple[int, int]]:
        """Where in its text each token lies that the encoder reads."""
        pad = self.settings.encoder.pad_id
        return [offset for token, offset in zip(side.ids, side.offsets or [], strict=True) if token != pad]

    def _without_padding(self, ids: list[int]) -> list[int]:
        """COMET strips padding by its id, and with it any literal <pad> in the text."""
        pad = self.settings.encoder.pad_id
        return [token for token in ids if token != pad] if pad in ids else ids
