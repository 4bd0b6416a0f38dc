"""From the bytes of a sound file to samples, and back. libsndfile decodes them, so ffmpeg is not needed."""

import io
import re

import numpy as np

from qe_ray.extras import require_extra

_BLOCK_FRAMES = 1 << 20
_SMALLEST_SHARE = 0.95  # of the length in its header that a whole file holds; an MP3's is not exact
_LONGEST_HOURS = 4

# libsndfile reads a WAV or AIFF file that was cut short without complaint, and only notes this in its log.
_SHORT_DATA = re.compile(r"^\s*(?:data|SSND)\s*: (\d+) \(should be (\d+)\)", re.MULTILINE)
_UNKNOWN_LENGTH = 0x7F000000  # a program that writes to a pipe puts at least this many bytes in the header


class DamagedAudioError(ValueError):
    """A clip cannot be decoded. It is no UserError, since the job must go on to find the clip's row."""


def require_speech(*libraries: str) -> None:
    require_extra("speech", "Working with audio", *libraries)


def read_audio(content: bytes, rate: int = 16_000) -> np.ndarray:
    """The samples of a WAV, FLAC, MP3 or Ogg file as float32, mixed down to one channel and resampled to `rate`."""
    require_speech("soundfile", "soxr")
    import soundfile
    import soxr

    try:
        with soundfile.SoundFile(io.BytesIO(content)) as file:
            blocks, frames = [np.empty(0, np.float32)], 0
            while len(block := file.read(_BLOCK_FRAMES, dtype="float32", always_2d=True)):
                blocks.append(_mixed_down(block))
                frames += len(block)
                if frames > _LONGEST_HOURS * 3600 * file.samplerate:
                    raise DamagedAudioError(f"the clip lasts over {_LONGEST_HOURS} hours, so split it")
            # Without a header of its own, an MP3 has only a guess for its length.
            length_is_known = file.format != "MP3" or re.search(b"Xing|Info", content[:4096])
            if (length_is_known and frames < _SMALLEST_SHARE * file.frames) or _lacks_data(file.extra_info):
                raise DamagedAudioError("the clip is cut short")
            file_rate = file.samplerate
    except soundfile.LibsndfileError as error:
        reason = error.error_string.rstrip(".")
        raise DamagedAudioError(f"the clip is damaged, or is not WAV, FLAC, MP3 or Ogg ({reason})") from error
    samples = np.concatenate(blocks)
    if not np.isfinite(samples).all():
        raise DamagedAudioError("the clip holds samples that are not numbers")
    return samples if file_rate == rate else soxr.resample(samples, file_rate, rate)


def wav_of(samples: np.ndarray, rate: int) -> bytes:
    """A WAV file of one channel. The same samples always give the same bytes."""
    require_speech("soundfile")
    import soundfile

    file = io.BytesIO()
    soundfile.write(file, samples, rate, "PCM_32", format="WAV")  # a file of floats would hold the time of day
    return file.getvalue()


def _mixed_down(block: np.ndarray) -> np.ndarray:
    """The mean of the channels, unless they are wired in opposite phase and so would cancel."""
    mean: np.ndarray = block @ np.full(block.shape[1], 1 / block.shape[1], np.float32)
    if np.abs(mean).max() < 0.1 * np.abs(block[:, 0]).max():
        return block[:, 0].copy()
    return mean


def _lacks_data(log: str) -> bool:
    sizes = [(int(stated), int(present)) for stated, present in _SHORT_DATA.findall(log)]
    return any(stated < _UNKNOWN_LENGTH and present < _SMALLEST_SHARE * stated for stated, present in sizes)
