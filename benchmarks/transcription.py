"""Times `transcribe` beside transformers' pipeline, on the sample's sentences as espeak-ng speaks them.

Every clip is distinct, so nothing is gained from repeated rows. Both sides load the model and decode the files
within their time, and neither imports its libraries there.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import transformers

import qe_ray
from benchmarks.reporting import publish
from benchmarks.spoken import RATE, sample_texts, sound_file, spoken

Transcribe = Callable[[list[bytes]], list[str]]


def with_qe_ray(clips: list[bytes], model: str, beams: int, precision: str = "fp32") -> list[str]:
    rows = qe_ray.transcribe(
        {"audio": clips}, model=model, beams=beams, precision=precision, device="cpu", src_lang="en"
    )
    return rows["src_text"].to_pylist()


def with_pipeline(clips: list[bytes], model: str, beams: int, batch_size: int) -> list[str]:
    pipeline = transformers.pipeline("automatic-speech-recognition", model, device="cpu")
    sounds = list(map(qe_ray.read_audio, clips))
    settings = {"language": "en", "task": "transcribe", "num_beams": beams}
    is_long = len(sounds[0]) > 30 * RATE
    results = pipeline(sounds, batch_size=batch_size, generate_kwargs=settings, return_timestamps=is_long)
    return [result["text"].strip() for result in results]


def race(name: str, clips: list[bytes], model: str, beams: int) -> list[dict[str, Any]]:
    """Each transcript is compared with that of the first contender."""
    contenders: dict[str, Transcribe] = {"pipeline": partial(with_pipeline, model=model, beams=beams, batch_size=1)}
    if len(clips) > 1:
        contenders["pipeline, batches of 8"] = partial(with_pipeline, model=model, beams=beams, batch_size=8)
    contenders["qe-ray"] = partial(with_qe_ray, model=model, beams=beams)
    contenders["qe-ray, bf16"] = partial(with_qe_ray, model=model, beams=beams, precision="bf16")
    audio_seconds = sum(len(qe_ray.read_audio(clip)) for clip in clips) / RATE
    rows, expected = [], []
    for contender, transcribe in contenders.items():
        start = time.perf_counter()
        texts = transcribe(clips)
        seconds = time.perf_counter() - start
        expected = expected or texts
        equal = sum(text == other for text, other in zip(texts, expected, strict=True))
        rows.append(
            {"clips": name, "beams": beams, "with": contender, "seconds": seconds}
            | {"times real time": audio_seconds / seconds, "equal": f"{equal} of {len(clips)}"}
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--clips", type=int, default=24, help="at most 30")
    parser.add_argument("--json", type=Path, help="also write the rows to this file")
    arguments = parser.parse_args()
    sounds = list(map(spoken, sample_texts("src_text")[: arguments.clips]))
    short, long = list(map(sound_file, sounds)), [sound_file(np.concatenate(sounds[:16]))]
    transformers.logging.set_verbosity_error()
    with_pipeline(short[:1], arguments.model, 1, 1)  # imports the libraries
    for precision in ("fp32", "bf16"):
        with_qe_ray(short[:1], arguments.model, 1, precision)
    rows = [row for beams in (5, 1) for row in race("sentences", short, arguments.model, beams)]
    publish(rows + race("one long", long, arguments.model, 5), arguments.json)


if __name__ == "__main__":
    main()
