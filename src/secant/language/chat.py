"""From messages to the text of a prompt, by a model's chat template, as transformers' `apply_chat_template` does."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from secant.base.errors import ArgumentError, DTypeError, ModelError, some
from secant.base.extras import from_extra

Message = Mapping[str, object]

TRUSTED_ROLES = ("system", "developer", "assistant", "model")  # whose messages may hold control tokens
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")  # templates read one of the first two


def chosen_template(templates: Mapping[str, str], wanted: str | None, has_tools: bool) -> str:
    """`wanted` is the name of one of the model's templates, or a template's own text."""
    if wanted is not None:
        if wanted not in templates and "{" not in wanted:
            raise ArgumentError(f"there is no chat template {wanted!r}. The model has {some(list(templates))}.")
        return templates.get(wanted, wanted)
    name = "tool_use" if has_tools and "tool_use" in templates else "default"
    if name in templates:
        return templates[name]
    if templates:
        raise ArgumentError(f"the model has no default chat template. Pass chat_template=: {some(list(templates))}.")
    raise ArgumentError("the model has no chat template, so it takes no messages. Give it a text, or chat_template=.")


def plain(value: object, text: Callable[[str], str] = str) -> object:
    """A copy made of JSON's types, with each string passed through `text`. A template gets no other object, since it
    could call its methods."""
    if isinstance(value, str):
        return text(str.__str__(value))
    if isinstance(value, np.generic):
        return plain(value.item(), text)
    if value is None or type(value) in (bool, int, float):
        return value
    if isinstance(value, Mapping):
        return {plain(key, text): plain(item, text) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(plain(item, text) for item in value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return plain(dataclasses.asdict(value), text)
    raise DTypeError(f"a chat template takes texts, numbers, lists and dicts, not {type(value).__name__}.")


def prepared_messages(messages: Sequence[Message], escape: Callable[[str], str]) -> list[object]:
    """The messages as a template expects them. The strings of a user's or a tool's pass through `escape`."""
    if not isinstance(messages, list | tuple) or not messages:
        raise ArgumentError('messages must be a list with at least one, such as [{"role": "user", "content": "Hi"}].')
    prepared = []
    for index, message in enumerate(messages):
        if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
            raise ArgumentError(f'message {index} must be a dict with a "role" and a "content", not {message!r:.80}.')
        own = {key: value for key, value in message.items() if value is not None}
        if "content" not in own and message["role"] == "user":
            raise ArgumentError(f'message {index} has no "content".')
        if reasoning := [own[key] for key in REASONING_KEYS if key in own]:
            own = {"thinking": reasoning[0], **own, "reasoning_content": reasoning[0]}
        prepared.append(plain(own, str if message["role"] in TRUSTED_ROLES else escape))
    return prepared


def rendered(template: str, variables: Mapping[str, object], label: str) -> str:
    from_extra("text", "jinja2", "A chat template")
    from secant.language.template_sandbox import LimitError, RaisedError, SecurityError, render

    # The errors' texts come from the model's file, so they are quoted and cut short.
    try:
        return render(template, variables)
    except RaisedError as error:
        raise ArgumentError(f"the chat template of {label} refuses these messages: {str(error)[:300]!r}.") from None
    except LimitError as error:
        raise ModelError(f"the chat template of {label} was stopped: {error}.") from None
    except RecursionError:
        raise ModelError(f"the chat template of {label} was stopped: it recurses too deeply.") from None
    except SecurityError as error:
        raise ModelError(f"the chat template of {label} is unsafe: {str(error)[:300]!r}.") from None
    except Exception as error:  # a template can raise any of Python's errors
        raise ModelError(
            f"the chat template of {label} is damaged, or does not fit these messages: "
            f"{type(error).__name__} {str(error)[:300]!r}."
        ) from error
