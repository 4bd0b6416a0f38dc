"""Speech synthesised with espeak-ng, for the tests and the benchmark of `transcribe`."""

from __future__ import annotations

import io
import subprocess

import numpy as np
import soundfile
import soxr

RATE = 16_000


def spoken(text: str, voice: str = "en-us", rate: int = RATE) -> np.ndarray:
    wav = subprocess.run(["espeak-ng", "-v", voice, "-s", "150", "--stdout", text], capture_output=True, check=True)
    samples, native_rate = soundfile.read(io.BytesIO(wav.stdout), dtype="float32")
    return 0.8 * soxr.resample(samples, native_rate, rate)


def sound_file(samples: np.ndarray, rate: int = RATE, kind: str = "WAV") -> bytes:
    file = io.BytesIO()
    soundfile.write(file, samples, rate, format=kind)
    return file.getvalue()
