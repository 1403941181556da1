"""TensorFlow's regular expressions, which are RE2's, in Python's syntax."""

import functools
import itertools
import re
import sys
import unicodedata
import warnings
from collections.abc import Callable

from secant.base.errors import UnsupportedError

POSIX_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "ascii": r"\x00-\x7f",
    "blank": r"\t ",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\t-\r ",
    "upper": "A-Z",
    "word": "0-9A-Za-z_",
    "xdigit": "0-9A-Fa-f",
}
TOKEN = re.compile(r"\\Q.*?(?:\\E|\Z)|\\[pPx]\{[^}]*\}|\\[pP].|\\.|\[:\^?\w+:\]|\(\?<(?=\w)|.", re.DOTALL)
CLASS_START = re.compile(r"\[\^?\]?")
FLAGS = re.compile(r"\(\?([a-zA-Z]*)[-a-zA-Z]*[:)]")


@functools.lru_cache(maxsize=256)
def compiled(pattern: str) -> re.Pattern[str]:
    r"""In RE2 `\d`, `\s`, `\w` and `\b` know only ASCII, while case is folded in all of Unicode."""
    is_multiline = any("m" in flags for flags in FLAGS.findall(pattern))
    outside = {"$": "$" if is_multiline else r"\Z", r"\z": r"\Z", "(?<": "(?P<", r"\b": r"(?a:\b)", r"\B": r"(?a:\B)"}
    parts, position, in_class = [], 0, False
    while match := (not in_class and CLASS_START.match(pattern, position)) or TOKEN.match(pattern, position):
        token, position = match.group(), match.end()
        if not in_class and token.startswith("["):
            in_class = True
        elif (members := _members(token)) is not None:
            token = members if in_class else f"[{members}]"
        elif token.startswith(r"\Q"):
            token = re.escape(token[2:].removesuffix(r"\E"))
        elif re.fullmatch(r"\\x\{[0-9A-Fa-f]{1,6}\}", token):
            token = rf"\U{int(token[3:-1], 16):08x}"
        elif in_class:
            in_class, token = token != "]", f"\\{token}" if token in "[&~|" else token
        else:
            token = outside.get(token, token)
        parts.append(token)
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            return re.compile("".join(parts))
    except (re.error, OverflowError, RecursionError) as error:
        raise UnsupportedError(f"the pattern {pattern!r:.60} is not supported: {error}.") from None


def _members(token: str) -> str | None:
    """What stands between brackets for a named class of characters, if the token is one."""
    perl = {"d": "0-9", "s": r"\t\n\f\r ", "w": POSIX_CLASSES["word"]}
    if token[0] == "\\" and token[1:].lower() in perl:
        members, is_negated = perl[token[1].lower()], token[1].isupper()
    elif token.startswith("[:") and token.strip("[:^]") in POSIX_CLASSES:
        members, is_negated = POSIX_CLASSES[token.strip("[:^]")], "^" in token
    elif token[:2] in (r"\p", r"\P"):
        members, is_negated = _category(token[2:].strip("{^}")), (token[1] == "P") != ("^" in token)
    else:
        return None
    return _complement(members) if is_negated else members


@functools.cache
def _category(name: str) -> str:
    members = len(name) in (1, 2) and _ranges(lambda character: unicodedata.category(character).startswith(name))
    if not members:
        raise UnsupportedError(f"the class \\p{{{name}}} is not supported in a pattern. Only general categories are.")
    return members


@functools.cache
def _complement(members: str) -> str:
    is_member = re.compile(f"[{members}]").match
    return _ranges(lambda character: not is_member(character))


def _ranges(belongs: Callable[[str], bool]) -> str:
    found, start = [], 0
    for is_inside, run in itertools.groupby(map(belongs, map(chr, range(sys.maxunicode + 1)))):
        end = start + len(list(run))
        found += [rf"\U{start:08x}-\U{end - 1:08x}"] * is_inside
        start = end
    return "".join(found)


def replacement(rewrite: str) -> Callable[[re.Match[str]], str]:
    r"""What a match becomes: `\0` to `\9` are its groups, and `\\` is a backslash."""
    return lambda match: re.sub(
        r"\\([0-9\\])", lambda ref: "\\" if ref[1] == "\\" else match[int(ref[1])] or "", rewrite
    )
