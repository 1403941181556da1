"""The settings of one call of `generate`: its arguments, and for the rest the model's generation config."""

import math
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any, NamedTuple

from secant.base.errors import ArgumentError, DTypeError, UnsupportedError
from secant.ops._support.arguments import as_flag, as_int, listed, plain

DEFAULT_NEW_TOKENS = 512
SAMPLING = ("temperature", "top_k", "top_p", "min_p")

# Entries of a generation config that would change the tokens and that secant lacks -> the value that turns each off
NOT_SUPPORTED: dict[str, object] = {
    "bad_words_ids": [],
    "constraints": None,
    "dola_layers": None,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "exponential_decay_length_penalty": None,
    "force_words_ids": None,
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
    "guidance_scale": 1,
    "max_time": None,
    "num_beams": 1,
    "num_return_sequences": 1,
    "penalty_alpha": 0,
    "remove_invalid_values": False,
    "sequence_bias": [],
    "token_healing": False,
    "watermarking_config": None,
}
NOT_SUPPORTED_IN_SAMPLING = {"epsilon_cutoff": 0, "eta_cutoff": 0, "top_h": None, "typical_p": 1}


class Arguments(NamedTuple):
    """The settings that a call can give, unchecked. None leaves one to the model."""

    max_new_tokens: object = None
    min_new_tokens: object = None
    temperature: object = None
    top_k: object = None
    top_p: object = None
    min_p: object = None
    repetition_penalty: object = None
    stop_strings: object = None


class Settings(NamedTuple):
    """The names are those of transformers' GenerationConfig."""

    max_new_tokens: int | None = None
    min_new_tokens: int | None = None
    max_length: int | None = None  # with the prompt. It counts only without max_new_tokens
    min_length: int = 0
    temperature: float = 0.0  # 0 is greedy
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    stop_strings: tuple[str, ...] = ()
    eos_token_id: tuple[int, ...] = ()
    suppress_tokens: tuple[int, ...] = ()
    begin_suppress_tokens: tuple[int, ...] = ()

    def fewest_tokens(self, prompt_length: int) -> int:
        return max(self.min_length - prompt_length, 0) if self.min_new_tokens is None else self.min_new_tokens

    def most_tokens(self, prompt_length: int) -> int:
        if self.max_new_tokens is not None:
            return self.max_new_tokens
        if self.max_length is not None and self.max_length <= prompt_length:
            raise ArgumentError(
                f"the prompt has {prompt_length:,} tokens, and the model's generation config allows {self.max_length:,}"
                " in all. Pass max_new_tokens."
            )
        most = DEFAULT_NEW_TOKENS if self.max_length is None else self.max_length - prompt_length
        return max(most, self.fewest_tokens(prompt_length))


def resolved(arguments: Arguments, config: Mapping[str, object]) -> Settings:
    given = {name: _CHECKS[name](x, name) for name, x in arguments._asdict().items() if x is not None}
    asks_to_sample = not given.keys().isdisjoint(SAMPLING)
    is_greedy = given.get("temperature") == 0 or not (
        asks_to_sample or as_flag(config.get("do_sample") or False, "generation_config['do_sample']")
    )
    stored = {
        name: check(config[name], f"generation_config[{name!r}]")
        for name, check in _CHECKS.items()
        if name not in given and config.get(name) is not None and not (is_greedy and name in SAMPLING)
    }
    settings = Settings(temperature=0.0 if is_greedy else 1.0)._replace(**(stored | given))
    fewest, most = settings.min_new_tokens, settings.max_new_tokens
    if fewest is not None and most is not None and fewest > most:
        if "min_new_tokens" in given and "max_new_tokens" in given:
            raise ArgumentError(f"min_new_tokens is {fewest}, which is more than max_new_tokens, {most}.")
        winner = fewest if "min_new_tokens" in given else most
        settings = settings._replace(min_new_tokens=winner, max_new_tokens=winner)
    for name, off in (NOT_SUPPORTED | (NOT_SUPPORTED_IN_SAMPLING if settings.temperature else {})).items():
        if config.get(name) is not None and config[name] != off:
            raise UnsupportedError(
                f"the model's generation config has {name}={config[name]!r:.60}, which secant does not support. To "
                f"generate without it, run: del lm.generation_config[{name!r}]"
            )
    return settings


def _count(x: object, name: str) -> int:
    return as_int(x, name, least=0)


def _number(x: object, name: str, most: float = math.inf) -> float:
    number = plain(x)
    if isinstance(number, bool) or not isinstance(number, Real):
        raise DTypeError(f"{name} must be a number, not {x!r:.60}.")
    if not 0 <= float(number) <= most or number == math.inf:
        bounds = "finite, and 0 or more" if most == math.inf else f"from 0 to {most}"
        raise ArgumentError(f"{name} must be {bounds}, not {number}.")
    return float(number)


def _share(x: object, name: str) -> float:
    return _number(x, name, most=1)


def _penalty(x: object, name: str) -> float:
    if not (number := _number(x, name)):
        raise ArgumentError(f"{name} must be above 0. With 1 there is no penalty.")
    return number


def _ids(x: object, name: str) -> tuple[int, ...]:
    return tuple(as_int(item, name) for item in listed(x))


def _strings(x: object, _: str) -> tuple[str, ...]:
    strings = tuple(x) if isinstance(x, Iterable) and not isinstance(x, str) else (x,)
    if not all(isinstance(item, str) for item in strings):
        raise DTypeError(f"stop must be a string or a list of strings, not {x!r:.60}.")
    if not all(strings):
        raise ArgumentError("a stop string is empty, so it would end the text before it begins.")
    return strings


_CHECKS: dict[str, Callable[[object, str], Any]] = {
    "max_new_tokens": _count,
    "min_new_tokens": _count,
    "max_length": _count,
    "min_length": _count,
    "temperature": _number,
    "top_k": _count,
    "top_p": _share,
    "min_p": _share,
    "repetition_penalty": _penalty,
    "no_repeat_ngram_size": _count,
    "stop_strings": _strings,
    "eos_token_id": _ids,
    "suppress_tokens": _ids,
    "begin_suppress_tokens": _ids,
}
