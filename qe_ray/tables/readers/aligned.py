"""Files whose lines belong together: sources, references, and one or several translations of each."""

from collections.abc import Iterator, Sequence
from itertools import chain, repeat, zip_longest
from typing import Any

from qe_ray.errors import UserError
from qe_ray.formatting import counted
from qe_ray.tables.locations import Location
from qe_ray.tables.readers.lines import read_lines
from qe_ray.tables.readers.nbest import Hypothesis, is_nbest_line, nbest_hypotheses
from qe_ray.tables.readers.pieces import Row
from qe_ray.tables.readers.reading import Reading

# The source's line, the source, the translation, the reference, and the decoder's score.
_Texts = tuple[int, str, str, str | None, float | None]


class AlignedFiles:
    """One file of translations, read in step with its sources and references."""

    def __init__(
        self, source: Location, system: Location, reference: Location | None, reading: Reading, samples: int | None
    ) -> None:
        self._source, self._system, self._reference = source, system, reference
        self._reading, self._samples = reading, samples or 1
        self.is_nbest = False
        self.source_lines = 0

    def rows(self) -> Iterator[Row[_Texts]]:
        bad_lines = self._reading.bad_lines
        if self._reference:
            originals: Iterator[Sequence[Any]] = in_step([self._source, self._reference], self._reading)
        else:
            originals = zip(_segments(self._source, self._reading), repeat(None))
        skipped_translations = bad_lines.of(self._system)
        skipped_originals = [bad_lines.of(file) for file in (self._source, self._reference) if file]
        hypotheses = self._hypotheses()
        source, reference, line = "", None, 0
        for line, segment, text, decoder_score in hypotheses:
            if segment > self.source_lines + 1 and not skipped_translations:
                raise self._lacks_source(self.source_lines)
            while segment > self.source_lines:
                try:
                    source, reference = next(originals)
                except StopIteration:
                    raise self._ran_out(line, segment, line + sum(1 for _ in hypotheses)) from None
                self.source_lines += 1
            if bad_lines.skip and (line in skipped_translations or any(segment in bad for bad in skipped_originals)):
                continue
            size = len(source) + len(text) + len(reference or "")
            yield line, (segment, source, text, reference, decoder_score), size
        translated = self.source_lines
        self.source_lines += sum(1 for _ in originals)
        if self.is_nbest and translated < self.source_lines and not skipped_translations:
            raise self._lacks_source(translated)
        if not self.is_nbest and line != self.source_lines * self._samples:
            raise self._unequal_lengths(line)

    def _hypotheses(self) -> Iterator[Hypothesis]:
        file, bad_lines, samples = self._system, self._reading.bad_lines, self._samples
        lines = read_lines(file, self._reading.options.encoding, bad_lines)
        if (first := next(lines, None)) is None:
            return
        self.is_nbest = is_nbest_line(first)
        if self.is_nbest:
            yield from nbest_hypotheses(file, chain([first], lines), bad_lines)
            return
        for number, line in enumerate(chain([first], lines), 1):
            if "|||" in line:
                _reject_nbest_line(file, number, line, self._reading)
            yield number, (number - 1) // samples + 1, line.strip(), None

    def _lacks_source(self, index: int) -> UserError:
        return UserError(
            f"{self._system} has no translation of source {index} ({self._source}, line {index + 1}). "
            "An n-best list must cover every source, counting from 0."
        )

    def _ran_out(self, line: int, segment: int, lines: int) -> UserError:
        if not self.is_nbest:
            return self._unequal_lengths(lines)
        return UserError(
            f"{self._system}, line {line} translates source {segment - 1}, counting from 0, but "
            f"{self._source} has {counted(self.source_lines, 'line')}. Give the sources that the decoder read."
        )

    def _unequal_lengths(self, lines: int) -> UserError:
        way_out = "Give each segment one line in every file."
        if self._samples > 1:
            way_out = f"With --num_samples {self._samples}, each source needs that many lines of translations."
        elif 0 < self.source_lines < lines and lines % self.source_lines == 0:
            samples = lines // self.source_lines
            way_out += f" If each source has {samples} translations on consecutive lines, pass --num_samples {samples}."
        return _differing({self._source: self.source_lines, self._system: lines}, way_out)


def in_step(files: Sequence[Location], reading: Reading) -> Iterator[tuple[str, ...]]:
    """The first segment of each file, then the second, and so on."""
    readers = [_segments(file, reading) for file in files]
    for done, lines in enumerate(zip_longest(*readers)):
        if None in lines:
            counts = [
                done + (line is not None) + sum(1 for _ in rest) for line, rest in zip(lines, readers, strict=True)
            ]
            raise _differing(dict(zip(files, counts, strict=True)), "Give each segment one line in every file.")
        yield lines


def _segments(file: Location, reading: Reading) -> Iterator[str]:
    for number, line in enumerate(read_lines(file, reading.options.encoding, reading.bad_lines), 1):
        if "|||" in line:
            _reject_nbest_line(file, number, line, reading)
        yield line.strip()


def _reject_nbest_line(file: Location, number: int, line: str, reading: Reading) -> None:
    if is_nbest_line(line) and line.count("|||") > 2:
        problem = f"{file}, line {number} is a line of an n-best list, whose ||| fields must not be scored."
        reading.bad_lines.reject(file, number, problem, "Give such a list to -t, with nothing else in its file.")


def _differing(counts: dict[Location, int], way_out: str) -> UserError:
    lengths = ", ".join(f"{file} has {counted(count, 'line')}" for file, count in counts.items())
    return UserError(f"The files differ in length: {lengths}. {way_out}")
