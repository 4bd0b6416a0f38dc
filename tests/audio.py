"""A small model that reads audio, and clips for it. Ray's workers import this module."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.spoken import RATE, sound_file
from qe_ray import Model, Prediction, read_audio


@dataclass(eq=False)
class Pace(Model):
    """Scores a translation by its characters for each second of the clip, so a misplaced clip shows."""

    log: Path | None = None  # gets a line for each row: the bytes that lie in `watched`
    watched: Path | None = None
    bytes_per_second: float = Model.bytes_per_second
    identity: str = "pace"

    fields = ("audio", "tgt_text")

    def load(self):
        return self

    def predict(self, rows):
        seconds = np.array([len(read_audio(content)) / RATE for content in rows["audio"]])
        if self.log:
            with self.log.open("a") as file:
                file.write(f"{self._watched_bytes()}\n" * len(seconds))
        return Prediction([len(text) for text in rows["tgt_text"]] / seconds)

    def _watched_bytes(self):
        while self.watched:
            try:
                return sum(path.stat().st_size for path in self.watched.rglob("*"))
            except FileNotFoundError:  # the driver has just renamed a file
                continue
        return 0

    def logged(self):
        return list(map(int, self.log.read_text().split())) if self.log.exists() else []


def noise(seconds):
    return sound_file(np.random.default_rng(0).uniform(-0.5, 0.5, round(seconds * RATE)))


def embedded(clips):
    """As the Hub's datasets store audio."""
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    return pa.array([{"bytes": clip, "path": "elsewhere.wav"} for clip in clips], kind)
