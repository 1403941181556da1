"""Module: an object that holds weights, and other Modules, as its attributes."""

from __future__ import annotations

import copy
import fnmatch
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

from secant.base.dtypes import FLOATS, float32
from secant.base.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError, some
from secant.base.sizes import hints
from secant.core.cells import Trainable, Watched, assign_all, open_frames
from secant.core.tracing import running
from secant.core.value import owned
from secant.nn.adapter import Adapted
from secant.nn.describing import Summary, outline, results_seen, summarised
from secant.nn.parameter_dict import Parameters
from secant.nn.references import copy_functions, referents
from secant.ops._support.arguments import as_flag
from secant.ops._support.conversion import TensorLike, value_of
from secant.primitives.movement import on_device
from secant.tensor import Buffer, Parameter, Tensor, wrap


class _Edits:
    latest = object()


edits = _Edits()  # `latest` is a new object after each change to the attributes of any Module


class Module(Trainable):
    """Subclass it and write `forward`. Parameters, Buffers and Modules are found in its attributes, in the
    lists, tuples and dicts among them, and in what the functions among them refer to.

    >>> class Scale(sc.nn.Module):
    ...     def __init__(self):
    ...         self.weight = sc.nn.Parameter([2.0, 3.0])
    ...     def forward(self, x):
    ...         return x * self.weight
    >>> sc.grad(lambda model: model(10.0).sum())(Scale())
    {'weight': Tensor([10., 10.], dtype=float32)}
    """

    training = True

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        raise UnsupportedError(f"{type(self).__name__} cannot be called until it defines forward.")

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        result = self.forward(*arguments, **keywords)
        if (seen := results_seen.get()) is not None:
            seen[id(self)] = result
        return result

    def __repr__(self) -> str:
        return outline(self)

    def __getattribute__(self, name: str) -> Any:
        if running:
            Watched.watch(self)
        found = object.__getattribute__(self, name)
        if isinstance(found, Parameter) and found.adapter and not isinstance(getattr(type(self), name, None), property):
            return found.adapter.added_to(found)
        return found

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Adapted):  # tie the base weight, which carries its adapter
            value = value.base
        held = vars(self).get(name)
        is_plain = not isinstance(value, Parameter | Buffer | Module | None)
        if is_plain and isinstance(held, Parameter | Buffer):  # rebinding would silently drop the weight
            held.assign(value_of(value, name), f"{type(self).__name__}.{name}")
        else:
            object.__setattr__(self, name, value)
            edits.latest = object()

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        edits.latest = object()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        start = len(memo)
        memo[id(self)] = duplicate = copy.copy(self)  # entered first, since a member function may refer to it
        vars(duplicate).update(copy.deepcopy(vars(duplicate), memo))
        copy_functions(memo, start)
        return duplicate

    def register_buffer(self, name: str, tensor: TensorLike) -> None:
        """Keep state that does not train. It is short for setting the attribute to a `Buffer`."""
        setattr(self, name, None if tensor is None else Buffer(tensor))

    def members(self) -> Iterable[tuple[str, Any]]:
        """Where to look for weights and Modules, by name."""
        return vars(self).items()

    def aliases(self) -> Mapping[str, Iterable[str]]:
        """Further names by which a pattern finds each of this Module's own weights."""
        return {}

    def parameters(self) -> dict[str, Parameter]:
        """The weights that train, by name. One that is used in several places has its first name."""
        return Parameters(
            {name: w for name, w in self.named_weights().items() if isinstance(w, Parameter) and not w.frozen}
        )

    def state_dict(self) -> dict[str, Tensor]:
        """Every weight as it is now, by name. Later training does not change these tensors."""
        return {name: wrap(weight.value) for name, weight in self.named_weights().items()}

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        """Set the weights: all of them, or none if one does not fit. Unless `strict`, names may be missing or extra."""
        require_state(state)
        weights = self.named_weights()
        missing = [name for name in weights if name not in state and not is_stored_scalar(weights[name])]
        extra = [name for name in state if name not in weights]
        if missing and set(missing) == weights.keys() - dict(self._walk(into_functions=False)).keys():
            missing = []  # older checkpoints lack the weights that only functions refer to
        if strict and (missing or extra):
            raise ArgumentError(
                f"load_state_dict: the state lacks {some(missing)} and has the unknown {some(extra)}. "
                "Pass strict=False to load the rest."
            )
        values = {}
        for name in filter(state.__contains__, weights):
            weight, value = weights[name], value_of(state[name], f"load_state_dict: {name!r}")
            if value.ndim != weight.ndim or value.shape != weight.shape:
                raise ShapeError(f"load_state_dict: {name!r} has the shape {weight.shape}, not {hints(value.shape)}.")
            if value.dtype != weight.dtype and not {value.dtype, weight.dtype} <= FLOATS:
                raise DTypeError(f"load_state_dict: {name!r} is {weight.dtype}, not {value.dtype}.")
            values[name] = on_device(owned(value), weight.device)
        if self._widen(weights[name] for name, value in values.items() if value.dtype == float32):
            weights = self.named_weights()
        assign_all([weights[name] for name in values], [x.astype(weights[name].dtype) for name, x in values.items()])

    def _prepare_training(self) -> None:
        """An optimizer calls it when it is made for this Module."""
        self._widen(self.parameters().values())

    def _widen(self, weights: Iterable[Tensor]) -> bool:
        """Put float32 Parameters in the place of those of these weights that are `compact`. True if there are any."""
        compact = {id(x): x for x in weights if isinstance(x, Parameter) and x.compact}
        if not compact or open_frames():
            return False
        places = [(x, name, id(held)) for x in self.named_modules().values() for name, held in vars(x).items()]
        wide: dict[int, Parameter] = {}
        for module, name, key in places:
            if (old := compact.get(key)) is not None:
                if key not in wide:
                    new = wide[key] = wrap(old.value.astype(float32), Parameter)
                    new.adapter, new.frozen = old.adapter, old.frozen
                    old.frozen = True  # so that an optimizer which holds it raises, instead of training it in vain
                setattr(module, name, wide[key])
        return True

    def freeze(self, *patterns: str) -> Self:
        """Stop training the parameters whose names match a glob, or all of them. Frozen ones cost no gradient work."""
        for weight in self.matching(patterns or ("*",), or_loaded_buffers=True):
            weight.frozen = True
        return self

    def unfreeze(self, *patterns: str) -> Self:
        """Train the parameters whose names match a glob, or all of them."""
        for weight in self.matching(patterns or ("*",)):
            weight.frozen = False
        return self

    def train(self, mode: bool = True) -> Self:
        """Turn on dropout, and have batch norms use and track the statistics of each batch, as in a new Module."""
        mode = as_flag(mode, "train: mode")
        for module in self.named_modules().values():
            if module.training != mode:
                module.training = mode
        return self

    def eval(self) -> Self:
        """Turn off dropout, and have batch norms use their running statistics."""
        return self.train(False)

    def named_modules(self) -> dict[str, Module]:
        """This Module, whose name is empty, and every one inside it."""
        return {name: member for name, member in self._walk() if isinstance(member, Module)}

    def apply(self, function: Callable[[Module], Any]) -> Self:
        """Call a function on every Module, on the inner ones before the one that holds them."""
        modules = self.named_modules()
        for name in sorted(modules, key=lambda name: -name.count(".") - bool(name)):
            function(modules[name])
        return self

    def to_device(self, device: str) -> Self:
        """A copy whose weights are on a device, or this Module if they are there already. Make optimizers after it."""
        if {weight.device for weight in self.named_weights().values()} == {device}:
            return self
        moved, originals = copy.deepcopy(self), {id(member): member for _, member in self._walk()}
        for name, member in moved._walk():
            if id(member) in originals and isinstance(member, Parameter | Buffer) and member.device != device:
                raise ArgumentError(
                    f"to_device: a function refers to {name!r} in a way that a copy of this Module would share. Keep "
                    "that layer as an attribute, and call it in forward."
                )
            if isinstance(member, Tensor) and not member.is_host_state and id(member) not in originals:
                member._value = member.to_device(device).value  # no program has seen the copy yet
        return moved

    def summary(self, /, *arguments: Any, **keywords: Any) -> Summary:
        """A table of the layers and their weights, as text. Given inputs, it shows the shape of each layer's result."""
        return summarised(self, arguments, keywords)

    def matching(self, patterns: Iterable[str], or_loaded_buffers: bool = False) -> list[Parameter]:
        """The parameters that these globs name. `/` counts as `.`, and a leading one is dropped.

        With `or_loaded_buffers`, it is no error if a glob names only buffers of a model file.
        """
        members = list(self._walk())
        parameters = {name: member for name, member in members if isinstance(member, Parameter)}
        buffers = [name for name, x in members if or_loaded_buffers and isinstance(x, Buffer) and x.provenance]
        names = {name: [name] for name in (*parameters, *buffers)}
        for prefix, member in members:
            for name, others in member.aliases().items() if isinstance(member, Module) else ():
                names.get(joined(prefix, name), []).extend(joined(prefix, _dotted(other)) for other in others)
        chosen: dict[str, None] = {}
        for pattern in map(as_pattern, patterns):
            found = [n for n in names if any(is_match(x, pattern) for x in names[n])]
            if not found:
                raise ArgumentError(
                    f"the pattern {pattern!r} matches no parameter. There are {some(list(parameters))}."
                )
            chosen.update(dict.fromkeys(found))
        return [weight for name, weight in parameters.items() if name in chosen]

    def named_weights(self) -> dict[str, Tensor]:
        """Every Parameter and Buffer itself, frozen ones too."""
        weights: dict[str, Tensor] = {}
        for name, member in self._walk():
            if isinstance(member, Parameter | Buffer) and weights.setdefault(name, member) is not member:
                raise ArgumentError(
                    f"two weights of this {type(self).__name__} are both named {name!r}, so only one would be trained "
                    "and saved. Change one's key in its dict."
                )
        return weights

    def _walk(self, into_functions: bool = True) -> Iterator[tuple[str, Any]]:
        """This Module and everything in it, each once. What only a function refers to comes last, so that a member
        that is also an attribute has that name."""
        seen: dict[int, Any] = {}
        roots: list[tuple[str, Any]] = [("", self)]
        for prefix, root in roots:
            if id(root) in seen or (prefix and isinstance(root, Module) and root._holds(self)):
                continue
            for name, member in _members_of(prefix, root, seen):
                yield name, member
                if into_functions and callable(member) and not isinstance(member, Module | type):
                    roots += [(joined(name, key), referent) for key, referent in referents(member)]

    def _holds(self, other: Module) -> bool:
        return any(member is other for _, member in self._walk(into_functions=False))


def _members_of(
    prefix: str, root: Any, seen: dict[int, Any], stops_at_modules: bool = False
) -> Iterator[tuple[str, Any]]:
    pending = [(prefix, root)]
    while pending:
        name, member = pending.pop()
        if id(member) in seen:
            continue
        seen[id(member)] = member
        yield name, member
        inside: Iterable[tuple[Any, Any]] = ()
        if isinstance(member, Module):
            inside = () if stops_at_modules else member.members()
        elif isinstance(member, list | tuple | dict):
            inside = member.items() if isinstance(member, dict) else enumerate(member)
        elif isinstance(member, Tensor) and member.adapter:
            inside = member.adapter.factors().items()
        pending += reversed([(joined(name, str(key)), child) for key, child in inside])


def joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix and name else prefix or name


def is_stored_scalar(weight: Tensor) -> bool:
    """Whether it is a model file's scalar parameter, which older versions treated as a constant and did not save."""
    return bool(weight.provenance) and not weight.ndim


def as_pattern(pattern: Any) -> str:
    if not isinstance(pattern, str):
        raise DTypeError(f"a pattern must be a string such as '*.bias', not {pattern!r:.60}. Pass each by itself.")
    return pattern


def require_state(state: Any) -> None:
    if not isinstance(state, Mapping):
        raise DTypeError(f"load_state_dict: the state must be a dict of arrays by name, not {state!r:.60}.")


def is_match(name: str, pattern: str) -> bool:
    return fnmatch.fnmatchcase(_dotted(name), _dotted(pattern))


def _dotted(name: str) -> str:
    return name.removeprefix("/").replace("/", ".")
