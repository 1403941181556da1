"""A sound file's samples."""

import os

import numpy as np

from secant.base.errors import ArgumentError
from secant.base.extras import from_extra
from secant.base.paths import existing_file
from secant.ops._support.arguments import as_int


def read_audio(path: str | os.PathLike[str], sample_rate: int | None = None) -> tuple[np.ndarray, int]:
    """(samples, rate) of a WAV, FLAC, Ogg or MP3 file: float32 from -1 to 1, with the channels averaged, and resampled
    if a rate is given. It needs the extra `audio`.

    >>> import tempfile, soundfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     soundfile.write(f"{folder}/quiet.wav", np.zeros((44100, 2)), 44100)
    ...     samples, rate = sc.data.read_audio(f"{folder}/quiet.wav", 16000)
    >>> samples.shape, rate
    ((16000,), 16000)
    """
    soundfile, soxr = (from_extra("audio", name, "data.read_audio") for name in ("soundfile", "soxr"))
    wanted = None if sample_rate is None else as_int(sample_rate, "data.read_audio: sample_rate", 1)
    file = existing_file(path, "data.read_audio")
    try:
        channels, rate = soundfile.read(file, dtype="float32", always_2d=True)
    except (soundfile.SoundFileError, TypeError, ValueError) as error:
        raise ArgumentError(f"data.read_audio: {str(file)!r} cannot be read: {error} Save it as a WAV.") from error
    samples = channels.mean(axis=1)
    return (samples, rate) if wanted in (None, rate) else (soxr.resample(samples, rate, wanted), wanted or rate)
