"""Holds `transcribe` to transformers' pipeline in fp32, on short and long clips that espeak-ng speaks."""

import argparse
from collections.abc import Iterator

import numpy as np
import transformers

import qe_ray
from benchmarks.spoken import RATE, sample_texts, sound_file, spoken
from qe_ray.options import BEAMS

_SENTENCES = {
    "fr": "Bonjour à tous, nous allons parler aujourd'hui de la traduction automatique.",
    "es": "Buenos días, el tren sale de la estación a las ocho de la mañana.",
    "ru": "Доброе утро, сегодня мы поговорим о машинном переводе.",
    "zh": "大家好，今天我们来谈谈机器翻译。",
}
_VOICES = {"en": "en-us", "zh": "cmn"}  # where espeak-ng's name is not the language's code


def clips() -> Iterator[tuple[str, str | None, np.ndarray]]:
    """Each clip's name, the language that Whisper is told, and its samples."""
    english = [spoken(text) for text in sample_texts("src_text")[:12]]
    german = [spoken(text, "de") for text in sample_texts("tgt_text", tgt_lang="de", tgt_system="system-a")[:6]]
    yield "en", "en", english[0]
    yield "de", "de", german[0]
    for language, text in _SENTENCES.items():
        yield language, language, spoken(text, _VOICES.get(language, language))
    yield "de-untold", None, german[1]
    yield "en-30s", "en", np.concatenate(english)[: 30 * RATE]
    yield "en-31s", "en", np.concatenate(english)[: 31 * RATE]
    yield "en-long", "en", np.concatenate(english)
    yield "de-long", "de", np.concatenate(german)
    yield "de-long-untold", None, np.concatenate(german[::-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--beams", type=int, nargs="+", default=[1, BEAMS])
    parser.add_argument("--clips", nargs="+", metavar="NAME", help="default: all")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    pipeline = transformers.pipeline("automatic-speech-recognition", arguments.model, device="cpu", dtype="float32")
    for name, language, samples in clips():
        if arguments.clips and name not in arguments.clips:
            continue
        clip, seconds = sound_file(samples), len(samples) / RATE
        for beams in arguments.beams:
            settings = {"language": language, "task": "transcribe", "num_beams": beams}
            result = pipeline(qe_ray.read_audio(clip), generate_kwargs=settings, return_timestamps=seconds > 30)
            table = qe_ray.transcribe(
                {"audio": [clip]}, model=arguments.model, beams=beams, src_lang=language, device="cpu"
            )
            (row,) = table.to_pylist()
            is_equal = row["src_text"] == result["text"].strip()
            print(f"{name}, {seconds:.0f} s, --beams {beams}:", "equal" if is_equal else "DIFFERENT", flush=True)
            if not is_equal:
                print(f"  pipeline: {result['text']}\n  qe-ray:    {row['src_text']} {row['transcript_flags']}")


if __name__ == "__main__":
    main()
