"""Texts to token sequences."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tokenizers import Tokenizer

from qe_ray.errors import UserError
from qe_ray.models.protocol import Rows, in_chunks

_FIRST_CHUNK_ROWS, _MOST_CHUNK_ROWS = 512, 4096


class Side(NamedTuple):
    """One text, with its special tokens."""

    ids: list[int]
    truncated: bool
    offsets: list[tuple[int, int]] | None


class Tokeniser:
    """A tokenizer, or its tokenizer.json, that cuts each text to `limit` tokens but keeps its closing token."""

    def __init__(self, tokenizer: Path | Tokenizer, limit: int) -> None:
        self.limit = limit
        self._tokenizer = tokenizer if isinstance(tokenizer, Tokenizer) else _read(tokenizer)
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()

    def sides(self, texts: Iterable[str], offsets: bool = False) -> dict[str, Side]:
        """Each distinct text, tokenised once."""
        distinct = list(dict.fromkeys(texts))
        encode = self._tokenizer.encode_batch if offsets else self._tokenizer.encode_batch_fast
        sides = {}
        for text, encoding in zip(distinct, encode(distinct), strict=True):
            ids, places = encoding.ids, encoding.offsets if offsets else None
            if truncated := len(ids) > self.limit:
                del ids[self.limit - 1 : -1]
                if places:
                    del places[self.limit - 1 : -1]
            sides[text] = Side(ids, truncated, places)
        return sides

    def sequences(self, rows: Rows) -> list[list[int]]:
        """What the encoder is given for these rows. Here, each distinct text by itself."""
        return [side.ids for side in self.sides(text for column in rows.values() for text in column).values()]


def _read(path: Path) -> Tokenizer:
    try:
        return Tokenizer.from_file(str(path))
    except Exception as error:  # it raises a bare Exception
        raise UserError(f"{path} is damaged ({error}). Download it again.") from error


def growing_chunks(rows: Rows) -> list[Rows]:
    """A GPU idles while the first is tokenised, so that one is small. Later ones last through the host's pauses."""
    return in_chunks(rows, _MOST_CHUNK_ROWS, _FIRST_CHUNK_ROWS)


def one_ahead[T, U](prepare: Callable[[T], U], chunks: Sequence[T]) -> Iterator[U]:
    """Prepares the next chunk in a thread while the caller works on this one."""
    with ThreadPoolExecutor(1) as pool:
        upcoming = None
        for index, chunk in enumerate(chunks):
            ready = upcoming.result() if upcoming else prepare(chunk)
            upcoming = pool.submit(prepare, chunks[index + 1]) if index + 1 < len(chunks) else None
            yield ready


def one_behind[T](started: Iterable[Callable[[], T]]) -> Iterator[T]:
    """Finishes each chunk only when the next one has started, so that a GPU has work while the host reads results."""
    waiting: list[Callable[[], T]] = []
    for finish in started:
        waiting.append(finish)
        if len(waiting) > 1:
            yield waiting.pop(0)()
    yield from (finish() for finish in waiting)
