"""Whisper writes words even where no one speaks, and sometimes repeats itself. These tests tell when."""

import zlib

from torch import Tensor
from torch.nn import functional

_DECIBELS = 40  # in one unit of Whisper's spectrogram
_LEAST_RISE = 6  # in decibels; steady noise stays below 4, and speech passes 10 even under noise as loud as itself
_BAND_BINS, _SYLLABLE_FRAMES = 8, 10  # the spectrogram is averaged over patches of this size
_EDGE_FRAMES = 2  # which the cut at either end of a clip disturbs

_DOUBTFUL_SPEECH = 0.25  # above this probability that no one speaks, the text is tested
_LEAST_BELIEF = 0.1  # the probability that someone speaks, times Whisper's confidence in the text
_REPETITIVE_RATIO = 2.4  # of a text's size to its compressed size, as in OpenAI's own program


def is_steady(spectrogram: Tensor) -> bool:
    """True of silence, hiss and hum at any volume: no band ever rises much above its usual level, as in a syllable."""
    inner = spectrogram[:, _EDGE_FRAMES:-_EDGE_FRAMES]
    if inner.shape[1] < _SYLLABLE_FRAMES:
        return True
    levels = functional.avg_pool2d(inner[None], (_BAND_BINS, _SYLLABLE_FRAMES), (_BAND_BINS, _SYLLABLE_FRAMES // 2))[0]
    rises = levels.amax(1) - levels.median(1).values
    return float(rises.max()) * _DECIBELS < _LEAST_RISE


def is_invented(no_speech_probability: float, confidence: float) -> bool:
    """Whether Whisper doubts that anyone speaks, and is not sure enough of its words to make up for that."""
    return no_speech_probability > _DOUBTFUL_SPEECH and (1 - no_speech_probability) * confidence < _LEAST_BELIEF


def is_repetitive(text: str) -> bool:
    encoded = text.encode()
    return len(encoded) > _REPETITIVE_RATIO * len(zlib.compress(encoded))
