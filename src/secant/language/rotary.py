"""The angles of rotary embeddings, with the table of scalings that stretch them over a longer context.

Frequencies are rounded to float32 where transformers rounds them, since a position multiplies their error.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from secant import ops
from secant.base.dtypes import float32
from secant.core.value import from_host
from secant.language.settings import Settings
from secant.tensor import Tensor, wrap


@dataclass(frozen=True)
class Rotary:
    frequencies: tuple[float, ...]  # in radians a position, for each pair of features
    amplitude: float = 1.0  # of the cosines and sines
    short_length: int | None = None  # a longer sequence has other frequencies, by one of the next two
    long_frequencies: tuple[float, ...] = ()
    dynamic_factor: float | None = None
    parameters: Mapping[str, object] = field(default_factory=dict, compare=False, repr=False)  # that it was made from

    def cos_sin(self, positions: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Each (batch, tokens, 1, pairs), for positions (batch, tokens) in sequences of these lengths (batch,)."""
        angles = ops.astype(positions, float32)[:, :, None, None] * self._frequencies(lengths[:, None, None, None])
        cos, sin = ops.cos(angles), ops.sin(angles)
        return (cos, sin) if self.amplitude == 1 else (cos * self.amplitude, sin * self.amplitude)

    def _frequencies(self, lengths: Tensor) -> Tensor:
        short = _constant(self.frequencies)
        if self.short_length is None:
            return short
        if self.dynamic_factor is None:
            return ops.where(lengths > self.short_length, _constant(self.long_frequencies), short)
        excess = ops.astype(ops.maximum(lengths - self.short_length, 0), float32) / self.short_length
        return short * (1 + self.dynamic_factor * excess) ** _constant(np.linspace(0, -1, len(self.frequencies)))


def _constant(numbers: tuple[float, ...] | np.ndarray) -> Tensor:
    return wrap(from_host(np.array(numbers, np.float32)))


def _rotary(frequencies: np.ndarray, amplitude: float = 1.0) -> Rotary:
    return Rotary(tuple(frequencies.astype(np.float32).tolist()), amplitude)


# Each scaling takes its settings, and for each pair of features the number of positions in which it turns by a radian.


def _unscaled(settings: Settings, periods: np.ndarray) -> Rotary:
    return _rotary(1 / periods)


def _linear(settings: Settings, periods: np.ndarray) -> Rotary:
    return _rotary(1 / periods / settings.number("factor"))


def _dynamic(settings: Settings, periods: np.ndarray) -> Rotary:
    """NTK scaling: past the trained length, the base grows with the sequence."""
    trained = settings.count("max_position_embeddings")
    return replace(_rotary(1 / periods), short_length=trained, dynamic_factor=settings.number("factor"))


def _llama3(settings: Settings, periods: np.ndarray) -> Rotary:
    """Slow pairs are slowed by the factor, fast ones are kept, and those between are blended."""
    low, high, factor = (settings.number(key) for key in ("low_freq_factor", "high_freq_factor", "factor"))
    if high < low:
        settings.reject("high_freq_factor", "at least low_freq_factor")
    frequencies = 1 / periods
    turns = settings.count("original_max_position_embeddings") / (2 * math.pi / frequencies)
    kept = np.clip((turns - low) / max(high - low, 1e-9), 0, 1)
    return _rotary((1 - kept) * frequencies / factor + kept * frequencies)


def _yarn(settings: Settings, periods: np.ndarray) -> Rotary:
    """Peng et al., "YaRN", 2023. It blends by a pair's index, and makes attention sharper."""
    trained, pairs = settings.count("original_max_position_embeddings"), len(periods)
    factor = settings.number("factor", settings.count("max_position_embeddings") / trained)

    def pair_that_turns(times: float) -> float:
        return pairs * math.log(trained / (2 * math.pi * times)) / math.log(settings.number("rope_theta"))

    def sharpness(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    first = pair_that_turns(settings.optional_number("beta_fast") or 32)
    last = pair_that_turns(settings.optional_number("beta_slow") or 1)
    if settings.flag("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    kept = 1 - np.clip((np.arange(pairs, dtype=np.float32) - first) / (last - first or 0.001), 0, 1)
    own, overall = settings.optional_number("mscale"), settings.optional_number("mscale_all_dim")
    amplitude = settings.number(
        "attention_factor", sharpness(own) / sharpness(overall) if own and overall else sharpness(1)
    )
    return _rotary(1 / (factor * periods) * (1 - kept) + 1 / periods * kept, amplitude)


def _longrope(settings: Settings, periods: np.ndarray) -> Rotary:
    """Ding et al., "LongRoPE", 2024. Each pair has one factor for short sequences, and another for long ones."""
    trained = settings.count("original_max_position_embeddings", least=2)
    factor = settings.number("factor", settings.count("max_position_embeddings") / trained)
    amplitude = settings.number("attention_factor", math.sqrt(1 + math.log(max(factor, 1)) / math.log(trained)))
    short, long = (
        _rotary(1 / (np.array(settings.numbers(key, len(periods)), np.float32) * periods), amplitude)
        for key in ("short_factor", "long_factor")
    )
    return short if short == long else replace(short, short_length=trained, long_frequencies=long.frequencies)


SCALINGS: dict[str, tuple[Callable[[Settings, np.ndarray], Rotary], tuple[str, ...]]] = {  # with their own settings
    "default": (_unscaled, ()),
    "linear": (_linear, ()),
    "dynamic": (_dynamic, ()),
    "llama3": (_llama3, ("low_freq_factor", "high_freq_factor")),
    "yarn": (
        _yarn,
        ("attention_factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim", "truncate", "finetuned"),
    ),
    "longrope": (_longrope, ("attention_factor", "short_factor", "long_factor")),
}
SHARED_SETTINGS = (
    "rope_type",
    "type",
    "rope_theta",
    "factor",
    "partial_rotary_factor",
    "max_position_embeddings",
    "original_max_position_embeddings",
)


def rotary_from(settings: Settings, head_dim: int) -> Rotary:
    """From transformers' `rope_parameters`, with `max_position_embeddings` among them."""
    kind = settings.choice("rope_type", SCALINGS)
    scaling, own_settings = SCALINGS[kind]
    settings.allow_only((*SHARED_SETTINGS, *own_settings), f"the rotary scaling {kind!r} the settings")
    width, base = int(head_dim * settings.number("partial_rotary_factor", 1.0)), settings.number("rope_theta")
    if width % 2 or not 0 < width <= head_dim:
        settings.reject("partial_rotary_factor", f"a share of head_dim={head_dim} that is an even number of features")
    if base <= 1:
        settings.reject("rope_theta", "above 1")
    exponents = np.arange(0, width, 2, dtype=np.float32) / width
    with np.errstate(over="ignore", under="ignore"):
        rotary = scaling(settings, (base ** exponents.astype(np.float64)).astype(np.float32))
    return replace(rotary, parameters=settings.values)
