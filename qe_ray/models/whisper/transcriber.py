"""A loaded Whisper. It goes through each clip in windows of 30 seconds, and writes nothing where no one speaks."""

import math
from dataclasses import dataclass, field
from itertools import filterfalse
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional
from transformers import WhisperFeatureExtractor

from qe_ray.engine.kernels import Kernels
from qe_ray.engine.whisper.layout import FRAMES_PER_POSITION
from qe_ray.engine.whisper.network import Network
from qe_ray.engine.whisper.search import Beam, Search, search_windows
from qe_ray.models.files import read_config
from qe_ray.models.protocol import Prediction, Rows
from qe_ray.models.weight_files import read_shards
from qe_ray.models.whisper import FEATURES, TOKENIZER, WhisperModel
from qe_ray.models.whisper.invention import is_invented, is_repetitive, is_steady
from qe_ray.tables.sound import DamagedAudioError, read_audio

_MOST_WINDOWS = {"cpu": 16, "cuda": 64}  # that are decoded together
_CPU_WINDOW_BYTES = 2 << 30


@dataclass
class _Clip:
    """One clip while it is transcribed."""

    spectrogram: Tensor  # (mel bins, frames); at least one window long
    frames: int  # without the padding
    language: int | None
    position: int = 0  # the frame at which its next window starts
    tokens: list[int] = field(default_factory=list)
    log_probability: float = 0.0  # of the tokens that were chosen, timestamps included
    tokens_chosen: int = 0
    flags: set[str] = field(default_factory=set)


class Transcriber:
    """The engine of a `WhisperModel`."""

    def __init__(self, model: WhisperModel) -> None:
        self._model, self._special, self._window = model, model.special, model.shape.window_frames
        self._extractor: Any = WhisperFeatureExtractor.from_dict(read_config(model.files[FEATURES]))
        self._tokenizer = Tokenizer.from_file(str(model.files[TOKENIZER]))
        self._network = Network(model.shape, read_shards(model.files), Kernels(model.device, model.precision))
        room = torch.cuda.mem_get_info()[0] // 3 if model.device == "cuda" else _CPU_WINDOW_BYTES
        windows_that_fit = room // self._network.bytes_per_window(model.beams)
        self._batch_windows = max(1, min(_MOST_WINDOWS[model.device], windows_that_fit))

    def predict(self, rows: Rows) -> Prediction:
        """The score is the geometric mean of the tokens' probabilities, and 0 for an empty transcript."""
        clips, failures = [], {}
        for row, (content, language) in enumerate(zip(rows["audio"], rows["src_lang"], strict=True)):
            try:
                samples = read_audio(content, self._extractor.sampling_rate)
            except DamagedAudioError as damage:
                samples, failures[row] = np.empty(0, np.float32), str(damage)
            frames = len(samples) // self._extractor.hop_length
            clips.append(_Clip(self._spectrogram(samples), frames, self._model.language_token(language)))
        # Only a long clip needs timestamps, which say where its next window starts.
        self._transcribe([clip for clip in clips if clip.spectrogram.shape[1] == self._window], timestamps=False)
        self._transcribe([clip for clip in clips if clip.spectrogram.shape[1] > self._window], timestamps=True)
        texts = [self._text(clip.tokens) for clip in clips]
        scores = np.zeros(len(clips))
        for row, (clip, text) in enumerate(zip(clips, texts, strict=True)):
            if text:
                scores[row] = math.exp(clip.log_probability / clip.tokens_chosen)
            elif not clip.flags:
                clip.flags.add("no_speech")
        scores[list(failures)] = np.nan
        details: dict[str, list[Any]] = {
            "transcript": texts,
            "transcript_flags": [sorted(clip.flags) for clip in clips],
        }
        return Prediction(scores, tokens=sum(clip.tokens_chosen for clip in clips), extras=details, failures=failures)

    def _spectrogram(self, samples: np.ndarray) -> Tensor:
        padded = np.pad(samples, (0, max(0, self._extractor.n_samples - len(samples))))
        features = self._extractor(
            padded,
            sampling_rate=self._extractor.sampling_rate,
            truncation=False,
            padding="longest",
            device=self._model.device,
        )
        return torch.as_tensor(features["input_features"][0])

    def _transcribe(self, clips: list[_Clip], timestamps: bool) -> None:
        while waiting := [clip for clip in clips if self._skip_silence(clip)]:
            batch, clips = waiting[: self._batch_windows], waiting
            windows = [clip.spectrogram[:, clip.position : clip.position + self._window] for clip in batch]
            padded = torch.stack([functional.pad(window, (0, self._window - window.shape[1])) for window in windows])
            languages = [clip.language for clip in batch]
            searches = search_windows(self._network, self._special, padded, languages, self._model.beams, timestamps)
            for clip, search in zip(batch, searches, strict=True):
                self._take(clip, search, timestamps)

    def _skip_silence(self, clip: _Clip) -> bool:
        """Moves on to the next window that may hold speech, and says whether there is one."""
        while clip.position < clip.frames:
            if not is_steady(clip.spectrogram[:, clip.position : min(clip.position + self._window, clip.frames)]):
                return True
            clip.position += self._window
        return False

    def _take(self, clip: _Clip, search: Search, timestamps: bool) -> None:
        """Adds a window's text to its clip, and moves on to where that text ends."""
        best = search.finished[0]
        repeats = self._repeats(best)
        # Each repetition makes the next one likelier, so an endless loop outscores every real transcript.
        if repeats and best.tokens[-1] != self._special.end:
            best = next(filterfalse(self._repeats, search.finished), best)
        if is_invented(search.no_speech_probability, 0 if repeats else math.exp(best.mean)):
            clip.flags.add("discarded")
            clip.position += self._window
            return
        has_ended = best.tokens[-1] == self._special.end
        tokens = best.tokens[:-1] if has_ended else best.tokens
        frames = self._window
        if timestamps:
            tokens, frames = self._whole_segments(tokens)
        if not has_ended and frames == self._window:
            clip.flags.add("truncated")
        if repeats:
            clip.flags.add("repetitive")
        clip.language = search.language
        clip.position += frames
        clip.tokens += tokens
        clip.log_probability += best.log_probability
        clip.tokens_chosen += len(best.tokens)

    def _repeats(self, beam: Beam) -> bool:
        return is_repetitive(self._text(beam.tokens))

    def _whole_segments(self, tokens: list[int]) -> tuple[list[int], int]:
        """Leaves a segment that the window's end cut off to the next window. Also gives the frames that are done."""
        # Two timestamps in a row end one segment and start the next. A single one at the end closes the window.
        is_timestamp = [token >= self._special.first_timestamp for token in tokens]
        starts = [index for index in range(1, len(tokens)) if is_timestamp[index - 1] and is_timestamp[index]]
        if not starts or is_timestamp[-2:] == [False, True]:
            return tokens, self._window
        positions = tokens[starts[-1] - 1] - self._special.first_timestamp
        return tokens[: starts[-1]], positions * FRAMES_PER_POSITION

    def _text(self, tokens: list[int]) -> str:
        text: str = self._tokenizer.decode([token for token in tokens if token < self._special.end])
        return text.strip()
