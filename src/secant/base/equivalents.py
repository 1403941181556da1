"""What to write in secant for a name that NumPy, PyTorch or JAX has and secant lacks. It goes into AttributeErrors."""

import functools
import sys
from collections.abc import Mapping
from types import FunctionType, ModuleType
from typing import Any, NoReturn

import numpy as np

from secant.base.errors import DTypeError


def _table(advice: Mapping[str, str]) -> dict[str, str]:
    return {name: text for names, text in advice.items() for name in names.split()}


GRADIENTS = "Gradients are the result of a function: loss, grads = sc.value_and_grad(f)(model, batch); opt.step(grads)."
NO_TAPE = "Nothing is recorded outside sc.grad, so leave it out. Inside, sc.stop_gradient(x) makes x a constant."
NO_KEYS = "Draws take no key: call sc.random.seed(0) once, or make a sc.random.Generator(0), and leave the keys out."
NO_LAYOUT = "A tensor has no layout in memory to look at or to share. np.asarray(x) gives an array that has."
IN_NUMPY = "Use NumPy's: it takes tensors, and secant takes its arrays."

# Functions that PyTorch also has as methods. Both tables below take them.
_FUNCTIONS = {
    "addcmul addcdiv addmm addmv baddbmm lerp": "Write the formula with operators: sc.jit fuses it.",
    "aminmax": "Write sc.min(x), sc.max(x).",
    "clamp_max": "Write sc.minimum(x, limit).",
    "clamp_min": "Write sc.maximum(x, limit).",
    "compress extract masked_select": "Write x[mask].",
    "cummax cummin": "Write sc.associative_scan(sc.maximum, x, axis=axis), or the same with sc.minimum.",
    "diag_embed diagflat": "Write sc.diag(x), or x[..., None] * sc.eye(n) for a batch.",
    "dist": "Write sc.linalg.vector_norm(a - b).",
    "frac": "Write x - sc.trunc(x).",
    "fix": "Write sc.trunc(x).",
    "index_add": "Write sc.scatter_add(x, index, source, axis=dim).",
    "index_copy index_fill index_put masked_scatter put put_along_axis putmask place": (
        "Write x[index] = values, or x.at[index].set(values) for a new tensor."
    ),
    "inverse": "Write sc.linalg.inv(x).",
    "is_complex is_floating_point iscomplexobj isrealobj issubdtype": "Write sc.isdtype(x.dtype, kind).",
    "kthvalue": "Write sc.topk(x, k, largest=False), and take the last.",
    "logcumsumexp": "Write sc.associative_scan(sc.logaddexp, x, axis=axis).",
    "logdet": "Write sc.linalg.slogdet(x).logabsdet.",
    "matrix_exp": "Write sc.linalg.expm(x).",
    "movedim rollaxis": "Write sc.moveaxis(x, source, destination).",
    "igamma igammac": "Write sc.special.gammainc(a, x) or gammaincc.",
    "cholesky_solve triangular_solve": "Write sc.linalg.cho_solve or sc.linalg.solve_triangular.",
    "choose": "Write sc.take_along_axis(sc.stack(choices), index[None], 0)[0].",
    "histc": "Write sc.histogram(x, bins, (low, high)).",
    "pinverse": "Write sc.linalg.pinv(x).",
    "sgn": "Write sc.sign(x).",
    "mv": "Write matrix @ vector.",
    "narrow select": "Write an index, such as x[:, start : start + length].",
    "scatter_reduce": "Write x.at[index].add(values), or .multiply, .max or .min.",
    "swapdims": "Write sc.swapaxes(x, axis1, axis2).",
    "take_along_dim": "Write sc.take_along_axis(x, indices, axis).",
    "tensor_split hsplit vsplit dsplit": "Write sc.array_split(x, parts, axis).",
}

TENSOR = _table(
    _FUNCTIONS
    | {
        "backward grad grad_fn is_leaf register_hook retain_grad": GRADIENTS,
        "requires_grad requires_grad_": f"{GRADIENTS} To keep a weight from training: model.freeze(name).",
        "base ctypes data_ptr flags is_contiguous storage stride strides tobytes": NO_LAYOUT,
        "abs_ add_ addcdiv_ addcmul_ clamp_ clip_ div_ exp_ lerp_ mul_ neg_ pow_ relu_ sqrt_ sub_": (
            "Write x += y and its like, or x[...] = f(x)."
        ),
        "bernoulli_ normal_ random_ uniform_": "Write x[...] = sc.random.normal(x.shape) or so, or use sc.nn.init.",
        "block_until_ready": "On the CPU a result is ready when it is returned. For a GPU: sc.synchronize(x.device).",
        "byte char short type": "Write x.astype(dtype).",
        "copy_ fill fill_ zero_": "Write x[...] = value.",
        "cuda": 'Write x.to_device("cuda").',
        "indices values": "Only a call with dim= gives (values, indices), as in x.max(dim=1).",
        "as_strided": "Write x.unfold(dim, size, step) for sliding windows.",
        "bernoulli": "Write sc.random.bernoulli(p=x).",
        "coalesce is_sparse to_dense to_sparse": "Tensors are dense. See sc.sparse.",
        "dump dumps tofile": "Write np.save(path, x).",
        "pin_memory record_stream": "Leave it out: copies to a GPU are staged for you.",
        "data detach_": "Write x itself, or sc.stop_gradient(x). To change a weight: weight[...] = new.",
        "element_size": "Write x.itemsize.",
        "flat": "Write x.ravel().",
        "H mH adjoint": "Write x.mT.conj().",
        "index_add_ index_put_ masked_fill_ scatter_ scatter_add_": (
            "Write x[index] = values, or x = x.at[index].add(values)."
        ),
        "is_cuda": 'Write x.device.startswith("cuda").',
        "ndimension": "Write x.ndim.",
        "nelement": "Write x.size.",
        "new new_empty new_full new_ones new_tensor new_zeros": "Write sc.zeros(shape, x.dtype, device=x.device).",
        "reshape_as resize resize_ squeeze_ t_ transpose_ unsqueeze_": "Write x = x.reshape(shape) or so.",
        "where": "Write sc.where(condition, x, other).",
    }
)

MODULE = _table(
    {
        "add_module register_module register_parameter": "Set an attribute: self.name = layer, or sc.nn.Parameter(x).",
        "buffers named_buffers": "Write model.named_weights(), which has the parameters and the buffers.",
        "children modules named_children get_submodule": "Write model.named_modules(), which is a dict by name.",
        "compile": "Write sc.jit(model).",
        "bfloat16 double float half": 'Write sc.jit(f, precision="bfloat16"), or sc.quantize(model, "float16").',
        "cpu cuda to": 'Write model = model.to_device("cuda"), and make the optimizer after that.',
        "named_parameters get_parameter": "Write model.parameters().items().",
        "register_backward_hook register_full_backward_hook": "Write sc.custom_vjp, or take sc.vjp of the layer.",
        "register_forward_hook register_forward_pre_hook": "Wrap the layer in a Module, or use sc.load(outputs=...).",
        "requires_grad_": "Write model.freeze() or model.unfreeze().",
        "zero_grad": f"Leave it out. {GRADIENTS}",
    }
)

OPTIMIZER = _table(
    {
        "param_groups add_param_group": "Read or set opt.lr. For settings of some weights, pass groups=.",
        "zero_grad": f"Leave it out. {GRADIENTS}",
        "init": "An optimizer holds its own state: opt = sc.optim.Adam(weights); opt.step(grads).",
    }
)

GENERATOR = _table(
    {
        "manual_seed": "Write rng.seed(0).",
        "random standard_normal": "Write rng.uniform(shape) or rng.normal(shape).",
        "shuffle": "Write x = rng.permutation(x).",
    }
)

PARAMETER_NAME = "this is a parameter's name, as model.parameters() is a dict. Write model.parameters().values()."

NAMESPACES = {
    "secant": _table(
        _FUNCTIONS
        | {
            "Array ndarray": "Write sc.Tensor.",
            "apply_along_axis vectorize": "Write sc.vmap(f).",
            "as_tensor ascontiguousarray asanyarray FloatTensor LongTensor": "Write sc.asarray(data, dtype=dtype).",
            "autocast amp": 'Write sc.jit(f, precision="bfloat16").',
            "autograd func": "Write sc.grad, sc.vjp, sc.jvp, sc.jacrev or sc.vmap. For your own rule: sc.custom_vjp.",
            "block_until_ready": "Write sc.synchronize(device).",
            "bool_ float_ int_ single uint": "Write sc.bool, sc.float32, sc.int64 and so on.",
            "bucketize": "Write sc.searchsorted(boundaries, x).",
            "c_ r_": "Write sc.column_stack or sc.concat.",
            "compile": "Write sc.jit(f).",
            "cuda device": 'A device is a name, such as "cuda". sc.devices() lists those that are there.',
            "degrees radians": "Write sc.rad2deg or sc.deg2rad.",
            "device_get device_put": "Write np.asarray(x), or sc.asarray(x, device=device).",
            "diag_indices fill_diagonal": "Write x[sc.arange(n), sc.arange(n)] = value.",
            "div mul neg sub ge gt le lt ne": "Write the operator.",
            "dsplit hsplit vsplit": "Write sc.split(x, parts, axis).",
            "enable_grad inference_mode no_grad set_grad_enabled": NO_TAPE,
            "eval_shape make_jaxpr": "Write sc.trace(f, *examples).",
            "fromfile genfromtxt loadtxt savetxt savez set_printoptions testing": IN_NUMPY,
            "indices ix_ mgrid ogrid": 'Write sc.meshgrid(*axes, indexing="ij").',
            "intersect1d setdiff1d union1d in1d": "Write it with sc.isin and sc.unique.",
            "is_tensor isscalar": "Write isinstance(x, sc.Tensor).",
            "custom_gradient": "Write sc.custom_vjp.",
            "debug_nans": "Write with sc.debug.stop_at_nan():",
            "default_backend device_count local_devices": "Write sc.devices().",
            "enable_x64": "float64 always works. To make it the default: sc.config.default_float = sc.float64.",
            "jacobian": "Write sc.jacrev(f) or sc.jacfwd(f).",
            "linearize linear_transpose": "Write sc.jvp or sc.vjp.",
            "process_count process_index": "Write sc.distributed.size() or sc.distributed.rank().",
            "profiler": "Write with sc.profile() as profile:",
            "pure_callback ffi": "See sc.extend.",
            "ShapeDtypeStruct": "Write sc.Spec(shape, dtype).",
            "lax": "Control flow is directly under sc: sc.scan, sc.cond, sc.while_loop, sc.fori_loop, sc.switch.",
            "map": "Write sc.vmap(f)(xs), or sc.scan(lambda _, x: (None, f(x)), None, xs)[1].",
            "ndim shape size": "Write x.ndim, x.shape or x.size.",
            "numpy": "NumPy's functions are directly under sc: import secant as jnp.",
            "piecewise": "Write sc.where(condition, a, b).",
            "pmap shard_map": "See sc.distributed.",
            "logistic": "Write sc.sigmoid(x).",
            "resize": "np.resize repeats a tensor's elements, and sc.image.resize scales an image.",
            "select": "Write sc.where(condition, a, b). For PyTorch's, write an index such as x[:, 0].",
            "remat": "Write sc.checkpoint(f).",
            "scipy": "See sc.linalg, sc.signal and sc.special.",
            "set_default_dtype set_num_threads": "See sc.config.",
            "top_k": "Write sc.topk(x, k).",
            "trapz": "Write sc.trapezoid(y, x).",
            "tree tree_util": "Write sc.tree_map, sc.tree_leaves, sc.tree_flatten or sc.tree_unflatten.",
            "utils": "Write sc.data.Dataset(examples).batches(32, shuffle=True) for a DataLoader.",
        }
    ),
    "secant.data": _table(
        {
            "DataLoader": "Write sc.data.Dataset(examples).batches(32, shuffle=True).",
            "ImageFolder": "Write sc.data.images(folder, size).",
            "TensorDataset": "Write sc.data.Dataset((x, y)).",
            "Subset random_split": "Write data[indices], or data.split(0.2).",
        }
    ),
    "secant.linalg": _table(
        {
            "cond": "Divide the first of sc.linalg.svdvals(x) by the last.",
            "logm sqrtm": "For a symmetric x: w, v = sc.linalg.eigh(x); (v * f(w)) @ v.T.",
            "lu_factor lu_solve": "Write sc.linalg.solve(a, b) with all right sides in b, or use sc.linalg.lu.",
            "matrix_exp": "Write sc.linalg.expm(x).",
            "multi_dot": "Write a @ b @ c, or sc.einsum.",
        }
    ),
    "secant.nn": _table(
        {
            "DataParallel parallel": "See sc.distributed.",
            "alpha_dropout bilinear dropout1d dropout2d dropout3d instance_norm pixel_shuffle pixel_unshuffle": (
                "Use the layer of that name, as in sc.nn.PixelShuffle(2)(x)."
            ),
            "CosineSimilarity PairwiseDistance": "Write sc.nn.cosine_similarity or sc.nn.pairwise_distance.",
            "EmbeddingBag embedding_bag": "Write sc.segment_mean(embedding(ids), bags), or sc.segment_sum.",
            "gumbel_softmax": "Write sc.softmax((logits + sc.random.gumbel(logits.shape)) / tau).",
            "softmin Softmin": "Write sc.softmax(-x).",
            "upsample UpsamplingBilinear2d UpsamplingNearest2d": "Write sc.nn.interpolate or sc.nn.Upsample.",
            "Conv": "Write sc.nn.Conv2d.",
            "Dense LazyLinear": "Write sc.nn.Linear(in_features, out_features).",
            "dot_product_attention": "Write sc.nn.scaled_dot_product_attention, with the heads before the sequence.",
            "hard_sigmoid hard_swish hard_tanh log_sigmoid soft_sign": "Leave out the underscore.",
            "initializers": "See sc.nn.init.",
            "pad": "Write sc.nn.functional.pad, as in PyTorch, or sc.pad, as in NumPy.",
            "swish": "Write sc.nn.silu(x).",
            "utils": "To clip gradients, give the optimizer clip_norm=. To pad: Dataset.batches(size, pad=0).",
        }
    ),
    "secant.optim": _table(
        {
            "ASGD Adafactor Muon NAdam RAdam Rprop": "Subclass sc.optim.Optimizer, and write its update.",
            "SparseAdam": "Write sc.optim.Adam.",
            "lr_scheduler": "A schedule goes to the optimizer: Adam(model, schedule=sc.optim.StepLR(100)).",
        }
    ),
    "secant.random": _table(
        {
            "PRNGKey fold_in key split": NO_KEYS,
            "RandomState": "Write sc.random.default_rng(seed).",
            "multinomial": "Write sc.bincount(sc.random.choice(len(p), n, p=p), minlength=len(p)).",
            "random_sample ranf sample": "Write sc.random.uniform(shape).",
            "shuffle": "Write x = sc.random.permutation(x).",
        }
    ),
    "secant.signal": _table(
        {
            "convolve correlate": "Write sc.convolve or sc.correlate for vectors, and sc.nn.conv for more dimensions.",
            "fftconvolve": "Write sc.fft.irfft(sc.fft.rfft(a, n) * sc.fft.rfft(b, n), n).",
            "get_window windows": "Write sc.signal.hann_window(n) or sc.signal.hamming_window(n).",
            "spectrogram": "Write abs(sc.signal.stft(x, length, step)) ** 2.",
        }
    ),
}
# Names that mean something else in another of secant's namespaces, which is thus no advice.
NAMESAKES = {
    "secant.nn": ("grad", "identity"),
    "secant.random": ("clone", "power"),
    "secant.signal": ("normalize", "square", "step"),
    "secant.special": ("bernoulli", "beta", "jvp"),
}
PLACES = ("secant", *(f"secant.{name}" for name in "nn linalg special signal fft image random".split()))  # noqa: SIM905


def _elsewhere(name: str) -> str:
    """Advice for a name that is in another of secant's namespaces."""
    found = (place for place in PLACES if callable(vars(sys.modules.get(place, sys)).get(name)))
    return next((f"Write sc{place.removeprefix('secant')}.{name}." for place in found), "")


def _in_numpy(name: str) -> str:
    return f"np.{name} takes tensors, but not under a transform such as sc.jit." * callable(vars(np).get(name))


def refuse(namespace: str, name: str) -> NoReturn:
    """For a namespace's `__getattr__`."""
    has_none = name.startswith("_") or name in NAMESAKES.get(namespace, ())
    advice = "" if has_none else NAMESPACES.get(namespace, {}).get(name) or _elsewhere(name) or _in_numpy(name)
    raise AttributeError(f"module {namespace!r} has no attribute {name!r}" + (advice and f". {advice}"))


def functions_of(*namespaces: ModuleType) -> dict[str, str]:
    """Advice for the methods that secant has only as functions."""
    return {
        name: f"Write sc{namespace.__name__.removeprefix('secant')}.{name}(x)."
        for namespace in namespaces
        for name, item in vars(namespace).items()
        if isinstance(item, FunctionType) and ">>>" in (item.__doc__ or "")
    }


class Count(int):
    """`x.size`, which PyTorch users call."""

    __slots__ = ()

    def __call__(self, *axis: int) -> NoReturn:
        raise DTypeError(f"x.size is the number of elements, as in NumPy. Write x.shape{list(axis) if axis else ''}.")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        """NumPy takes a subclass of int for an int64, which would turn float32 into float64."""
        return getattr(ufunc, method)(*(int(x) if type(x) is Count else x for x in operands), **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


def advise_in(*namespaces: ModuleType) -> None:
    for namespace in namespaces:
        vars(namespace)["__getattr__"] = functools.partial(refuse, namespace.__name__)


class _Absent:
    """A class attribute that is not there. A `__getattr__` would do too, but it slows down every other attribute."""

    def __init__(self, name: str, advice: str) -> None:
        self.name, self.advice = name, advice

    def __get__(self, instance: Any, owner: type) -> Any:
        raise AttributeError(f"{owner.__name__!r} object has no attribute {self.name!r}. {self.advice}")


def advise(kind: type, table: Mapping[str, str]) -> None:
    """Give a class advice for those of these names that it lacks. An instance or a subclass may still define them."""
    absent = {name: _Absent(name, advice) for name, advice in table.items() if not hasattr(kind, name)}

    def __dir__(self: Any) -> list[str]:
        return [name for name in object.__dir__(self) if name not in absent or hasattr(self, name)]

    for name, member in (absent | {"__dir__": __dir__}).items():
        setattr(kind, name, member)
