"""Cropping, normalizing, augmenting, sound files, and reading ahead."""

import threading

import numpy as np
import pytest
import soundfile
from PIL import Image

import secant as sc

NOISE = np.random.default_rng(0).integers(0, 256, (8, 16, 3), np.uint8)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "a").mkdir()
    for number in range(12):
        Image.fromarray(NOISE).save(tmp_path / f"a/{number}.png")
    return tmp_path


@pytest.mark.parametrize("size, crop, kept", [(8, True, NOISE[:, 4:12]), ((2, 8), 0.5, NOISE[3:5, 4:12])])
def test_a_crop_keeps_the_middle_and_is_then_normalized(folder, size, crop, kept):
    options = {"crop": crop, "mean": (0.1, 0.2, 0.3), "std": 0.5}
    expected = (kept / 255 - options["mean"]) * 2
    np.testing.assert_allclose(sc.data.images(folder, size, **options)[0][0].transpose(1, 2, 0), expected, atol=1e-6)
    one = sc.data.read_image(folder / "a/0.png", size, channels_last=True, **options)
    np.testing.assert_allclose(one, expected, atol=1e-6)


def epoch(batches):
    return np.concatenate([images for images, _ in batches])


@pytest.mark.parametrize("augment", [True, ["color"]])
def test_augmentation_differs_by_example_and_epoch_but_not_by_workers(folder, augment):
    data = sc.data.images(folder, 6, augment=augment)
    alone, ahead = data.batches(5, workers=0), data.batches(3, workers=3)
    first, second = epoch(alone), epoch(alone)
    assert len({image.tobytes() for image in (*first, *second)}) == 24 and 0 <= first.min() <= first.max() <= 1
    assert np.array_equal(epoch(ahead), first) and np.array_equal(epoch(ahead), second)


def test_what_is_held_out_is_not_augmented(folder):
    plain = sc.data.read_image(folder / "a/0.png")
    train, held = sc.data.images(folder, augment=["flip"]).batches(4).split(0.25)
    assert all(np.array_equal(image, plain) for image in epoch(held))
    assert {image.tobytes() for image in epoch(train)} == {plain.tobytes(), plain[..., ::-1].tobytes()}


@pytest.mark.parametrize(
    "options", [{"crop": True}, {"size": 4, "crop": 224}, {"mean": (1, 2)}, {"std": 0}, {"augment": ["blur"]}]
)
def test_bad_options_are_refused_before_a_file_is_read(folder, options):
    with pytest.raises(sc.ArgumentError, match=r"data\.images: "):
        sc.data.images(folder, **options)


def test_workers_read_ahead_by_a_bounded_amount_and_an_error_comes_in_its_place():
    read, has_read_ahead = [], threading.Event()

    def fussy(x):
        read.append(x)
        if x == 2:
            has_read_ahead.set()
        return 1 // (int(x) - 3)

    batches = iter(sc.data.Dataset(np.arange(100)).map(fussy).batches(1, workers=2))
    next(batches)
    assert has_read_ahead.wait(30) and sorted(read) == [0, 1, 2]
    next(batches), next(batches)
    with pytest.raises(ZeroDivisionError):
        next(batches)


def test_a_function_of_the_user_stays_in_their_thread_by_default(folder):
    (threads,) = sc.data.images(folder).map(lambda _: threading.current_thread().name).batches(12)
    assert set(threads) == {threading.current_thread().name}


@pytest.mark.parametrize("name, kind", [("a.wav", "PCM_U8"), ("a.wav", "PCM_24"), ("a.wav", "FLOAT"), ("a.flac", None)])
def test_a_sound_is_mixed_to_mono_and_resampled(tmp_path, name, kind):
    def tone(rate):
        return np.sin(2 * np.pi * 440 * np.arange(rate) / rate)

    soundfile.write(tmp_path / name, tone(44100)[:, None] * [0.2, 0.8], 44100, kind)
    samples, rate = sc.data.read_audio(tmp_path / name, 16000)
    assert (rate, samples.dtype, sc.data.read_audio(tmp_path / name)[1]) == (16000, np.float32, 44100)
    np.testing.assert_allclose(samples[100:-100], tone(16000)[100:-100] / 2, atol=1e-2)


def test_a_damaged_sound_is_named(tmp_path):
    (tmp_path / "a.wav").write_bytes(b"RIFF")
    with pytest.raises(sc.ArgumentError, match=r"a\.wav"):
        sc.data.read_audio(tmp_path / "a.wav")


def test_a_dataset_of_a_dataset_is_augmented_anew_in_each_epoch():
    noisy = sc.data.Dataset(np.zeros(2)).augment(lambda x, rng: x + rng.random())
    wrapped, plain = sc.data.Dataset(noisy).batches(2), noisy.batches(2)
    epochs = [np.concatenate([*batches, *batches]).tolist() for batches in (wrapped, plain)]
    assert epochs[0] == epochs[1] and len(set(epochs[0])) == 4


@pytest.mark.parametrize("calls_super", [False, True])
def test_a_subclass_gives_its_examples_by_its_own_getitem(calls_super):
    class Squares(sc.data.Dataset):
        def __init__(self):
            if calls_super:
                super().__init__(np.arange(4))

        def __len__(self):
            return 4

        def __getitem__(self, index):
            return index * index

    assert next(iter(Squares().batches(4))).tolist() == [0, 1, 4, 9]
    assert list(Squares().map(lambda x: -x)) == [0, -1, -4, -9]
    assert sorted(x for part in Squares().split(0.5) for x in part) == [0, 1, 4, 9]


@pytest.mark.parametrize("read", [sc.data.read_audio, sc.data.read_image])
def test_a_reader_takes_only_a_path(read):
    with pytest.raises(sc.ArgumentError, match="a str or a Path, not bytes"):
        read(b"RIFF")
