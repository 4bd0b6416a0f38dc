"""Texts to token sequences, cut exactly as unbabel-comet cuts them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from tokenizers import Tokenizer

from qe_ray.errors import UserError
from qe_ray.models.comet.checkpoint import Checkpoint
from qe_ray.models.protocol import Texts

T = TypeVar("T")
U = TypeVar("U")


class Side(NamedTuple):
    """One text, with its special tokens."""

    ids: list[int]
    truncated: bool
    offsets: list[tuple[int, int]] | None


class JointRow(NamedTuple):
    sequences: list[list[int]]  # translation and source; with a reference, also that pair and all three
    truncated: bool
    translation: Side


class Tokeniser:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.settings = checkpoint.settings
        try:
            self._tokenizer = Tokenizer.from_file(str(checkpoint.tokenizer_path))
        except Exception as error:  # it raises a bare Exception
            raise UserError(f"{checkpoint.tokenizer_path} is damaged ({error}). Download it again.") from error
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()

    def sides(self, texts: Iterable[str], offsets: bool = False) -> dict[str, Side]:
        """Each distinct text, tokenised once."""
        distinct = list(dict.fromkeys(texts))
        encode = self._tokenizer.encode_batch if offsets else self._tokenizer.encode_batch_fast
        limit = self.settings.side_limit

        def cut(values: list[T]) -> list[T]:
            return values if len(values) <= limit else values[: limit - 1] + values[-1:]

        return {
            text: Side(cut(encoding.ids), len(encoding) > limit, cut(encoding.offsets) if offsets else None)
            for text, encoding in zip(distinct, encode(distinct), strict=True)
        }

    def joint_rows(self, texts: Texts) -> list[JointRow]:
        """`<s> translation </s></s> source </s>`, cut at the end, so that the source is lost first."""
        contexts = [texts.sources] if "src" in self.settings.segments else []
        contexts += [] if texts.references is None else [texts.references]
        translations = self.sides(texts.translations, offsets=bool(self.settings.span_labels))
        others = self.sides(text for column in contexts for text in column)
        limit, rows = self.settings.joint_limit, []
        for text, *context in zip(texts.translations, *contexts, strict=True):
            translation, sides = translations[text], [others[other] for other in context]
            start = self._without_padding(translation.ids)
            tails = [start[-1:] + self._without_padding(side.ids)[1:] for side in sides]
            if len(tails) == 2:
                tails.append(tails[0] + tails[1])
            truncated = len(start) + len(tails[-1]) > limit or any(s.truncated for s in (translation, *sides))
            rows.append(JointRow([(start + tail)[:limit] for tail in tails], truncated, translation))
        return rows

    def _without_padding(self, ids: list[int]) -> list[int]:
        """COMET strips padding by its id, and with it any literal <pad> in the text."""
        pad = self.settings.encoder.pad_id
        return [token for token in ids if token != pad] if pad in ids else ids


def one_ahead(prepare: Callable[[T], U], chunks: Sequence[T]) -> Iterator[U]:
    """Prepares the next chunk in a thread while the caller works on this one."""
    with ThreadPoolExecutor(1) as pool:
        upcoming = None
        for index, chunk in enumerate(chunks):
            ready = upcoming.result() if upcoming else prepare(chunk)
            upcoming = pool.submit(prepare, chunks[index + 1]) if index + 1 < len(chunks) else None
            yield ready
