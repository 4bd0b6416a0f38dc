"""The texts of a row as one sequence, tokenised as MetricX's own script does it."""

from pathlib import Path

from qe_ray.models.metricx.sentencepiece import read_sentencepiece
from qe_ray.models.metricx.versions import Version
from qe_ray.models.protocol import Rows
from qe_ray.models.tokens import Side, Tokeniser


class MetricXTokeniser(Tokeniser):
    """mT5's tokenizer, with the input and the limit of one version of MetricX."""

    def __init__(self, path: Path, is_sentencepiece: bool, version: Version) -> None:
        super().__init__(read_sentencepiece(path) if is_sentencepiece else path, version.limit)
        self.version = version

    def joined(self, rows: Rows, offsets: bool = False) -> list[Side]:
        """One sequence for each row. MetricX was trained without the end mark, so that is dropped."""
        inputs = self.version.inputs(rows)
        sides = self.sides(inputs, offsets)
        return [_without_end_mark(sides[text]) for text in inputs]

    def sequences(self, rows: Rows) -> list[list[int]]:
        if "ref_text" in self.version.fields and "ref_text" not in rows:  # int8's fixed text has none
            rows = {**rows, "ref_text": rows["src_text"]}
        return [side.ids for side in self.joined(rows)]


def _without_end_mark(side: Side) -> Side:
    return Side(side.ids[:-1], side.truncated, None if side.offsets is None else side.offsets[:-1])
