"""Decoding. The expected signal is a tone, whose samples at any rate are known."""

import numpy as np
import pytest

from benchmarks.spoken import RATE, sound_file
from qe_ray.tables.sound import DamagedAudioError, read_audio


def tone(rate):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(3 * rate) / rate)


@pytest.mark.parametrize("kind", ["WAV", "FLAC", "MP3", "OGG"])
@pytest.mark.parametrize(("rate", "gains"), [(8000, [1]), (16000, [1]), (44100, [1.5, 0.5]), (48000, [1, -1])])
def test_any_rate_and_channels_give_the_same_samples(kind, rate, gains):
    samples = read_audio(sound_file(np.outer(tone(rate), gains), rate, kind))
    assert samples.dtype == np.float32
    np.testing.assert_allclose(samples[2000:-2000], tone(RATE)[2000:-2000], atol=0.1)  # MP3 and Ogg are lossy


@pytest.mark.parametrize("kind", ["WAV", "FLAC", "MP3", "AIFF"])
def test_a_file_that_was_cut_short_is_refused(kind):
    content = sound_file(tone(RATE), kind=kind)
    with pytest.raises(DamagedAudioError):
        read_audio(content[: len(content) // 2])


@pytest.mark.parametrize("content", [b"", b"RIFF", b"<html>Not found</html>"])
def test_other_bytes_are_refused(content):
    with pytest.raises(DamagedAudioError, match="is not WAV"):
        read_audio(content)


@pytest.mark.parametrize("length", [0x7FFFF000, 0xFFFFFFFF])  # as espeak-ng and ffmpeg write them
def test_a_wav_that_was_written_to_a_pipe_is_whole(length):
    content = sound_file(tone(RATE))
    assert len(read_audio(content[:40] + length.to_bytes(4, "little") + content[44:])) == 3 * RATE
