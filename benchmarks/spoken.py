"""Speech synthesised with espeak-ng, for the tests and the benchmarks of `transcribe`."""

import io
import json
import subprocess

import numpy as np
import soundfile
import soxr

from qe_ray.options import SAMPLE

RATE = 16_000


def sample_texts(column: str, **conditions: str) -> list[str]:
    """The distinct texts in this column of the bundled sample, from the rows that have these values."""
    lines = [line for file in sorted(SAMPLE.glob("*.jsonl")) for line in file.read_text("utf-8").splitlines()]
    rows = [row for row in map(json.loads, lines) if conditions.items() <= row.items()]
    return list(dict.fromkeys(row[column] for row in rows))


def spoken(text: str, voice: str = "en-us", rate: int = RATE) -> np.ndarray:
    wav = subprocess.run(["espeak-ng", "-v", voice, "-s", "150", "--stdout", text], capture_output=True, check=True)
    samples, native_rate = soundfile.read(io.BytesIO(wav.stdout), dtype="float32")
    return 0.8 * soxr.resample(samples, native_rate, rate)


def sound_file(samples: np.ndarray, rate: int = RATE, kind: str = "WAV") -> bytes:
    file = io.BytesIO()
    soundfile.write(file, samples, rate, format=kind)
    return file.getvalue()
