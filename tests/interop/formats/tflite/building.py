"""Small .tflite files, written with LiteRT's own schema, and LiteRT's results for them."""

from typing import Any, NamedTuple

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import secant as sc

KERNELS = {
    "reference": OpResolverType.BUILTIN_REF,
    "optimized": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "xnnpack": OpResolverType.BUILTIN,
}

# The tables of options that are not named after their op
_OPTIONS = {
    "Pool2D": "AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D",
    "Reducer": "MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM",
    "Conv3D": "CONV_3D_TRANSPOSE",
    "L2Norm": "L2_NORMALIZATION",
    "SequenceRNN": "UNIDIRECTIONAL_SEQUENCE_RNN",
    "Random": "MULTINOMIAL RANDOM_STANDARD_NORMAL RANDOM_UNIFORM",
}
OPTIONS = {name.upper().removesuffix("OPTIONST"): name[:-1] for name in dir(schema) if name.endswith("OptionsT")}
OPTIONS |= {op.replace("_", ""): f"{name}Options" for name, ops in _OPTIONS.items() for op in ops.split()}


class Type(NamedTuple):
    """What the file says about a tensor. `dtype` may be the name of a type that NumPy lacks."""

    dtype: Any = np.float32
    scale: Any = None
    zero_point: Any = 0
    axis: int = 0
    shape: tuple[int, ...] = ()


class Stored(NamedTuple):
    """An operand that is an input, a constant or a variable."""

    array: np.ndarray
    kind: str = "input"
    type: Type | None = None


def const(array, dtype=None, *quantization):
    array = np.asarray(array, dtype)
    return Stored(array, "constant", Type(array.dtype, *quantization))


def ints(*values):
    return const(values, np.int32)


def variable(*shape):
    return Stored(np.zeros(shape, np.float32), "variable")


def type_code(dtype):
    name = dtype if isinstance(dtype, str) else "string" if np.dtype(dtype).kind in "OSU" else np.dtype(dtype).name
    return getattr(schema.TensorType, name.upper())


def _encoded(array, dtype):
    if array.dtype.kind in "OSU":
        texts = [text.encode() for text in array.ravel().tolist()]
        offsets = 4 * len(texts) + 8 + np.cumsum([0, *map(len, texts)])
        return np.int32([len(texts), *offsets]).tobytes() + b"".join(texts)
    if bits := {"int4": 4, "uint4": 4, "int2": 2}.get(str(dtype)):
        rows = np.unpackbits(array.astype(np.int8).view(np.uint8).reshape(-1, 1), axis=1, bitorder="little")
        return np.packbits(rows[:, :bits], bitorder="little").tobytes()
    return array.tobytes()


class File:
    def __init__(self):
        self.model = schema.ModelT(3, [], [], "a test", [schema.BufferT()], metadata=[], signatureDefs=[])

    def graph(self):
        return Graph(self)

    def buffer(self, content):
        self.model.buffers.append(schema.BufferT(np.frombuffer(content, np.uint8)))
        return len(self.model.buffers) - 1

    def content(self):
        builder = _AligningBuilder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def save(self, path):
        path.write_bytes(self.content())
        return path


class _AligningBuilder(flatbuffers.Builder):
    def CreateNumpyVector(self, x):
        self.Prep(16, x.nbytes)
        return super().CreateNumpyVector(x)


class Graph:
    """A tensor is known by its index."""

    def __init__(self, file):
        self.file, self.index, self.feeds = file, len(file.model.subgraphs), {}
        self.subgraph = schema.SubGraphT([], [], [], [])
        file.model.subgraphs.append(self.subgraph)

    def tensor(self, type=None, name=None, **fields):
        dtype, scale, zero_point, axis, shape = type if isinstance(type, Type) else Type(type or np.float32)
        name = name or f"t{self.index}_{len(self.subgraph.tensors)}"
        tensor = schema.TensorT(list(shape), type_code(dtype), name=name, **fields)
        if scale is not None:
            scales, zero_points = np.broadcast_arrays(np.float32(scale).ravel(), np.int64(zero_point).ravel())
            tensor.quantization = schema.QuantizationParametersT(None, None, scales.tolist(), zero_points.tolist())
            tensor.quantization.quantizedDimension = axis
        self.subgraph.tensors.append(tensor)
        return len(self.subgraph.tensors) - 1

    def add(self, operand, name=None, **fields):
        """An array is an input, and None an optional operand that is left out."""
        if operand is None or isinstance(operand, int):
            return -1 if operand is None else operand
        array, kind, type = operand if isinstance(operand, Stored) else Stored(np.asarray(operand))
        type = (type or Type(array.dtype))._replace(shape=array.shape)
        if kind == "constant":
            fields["buffer"] = self.file.buffer(_encoded(array, type.dtype))
        index = self.tensor(type, name, isVariable=kind == "variable", **fields)
        if kind == "input":
            self.subgraph.inputs.append(index)
            self.feeds[self.subgraph.tensors[index].name] = array
        return index

    def op(self, op, *operands, out=np.float32, custom=None, name=None, **options):
        """`out` is the type of the result, or a list of the types of the results."""
        inputs = [self.add(operand) for operand in operands]
        outputs = [self.tensor(type, name) for type in (out if isinstance(out, list) else [out])]
        code = getattr(schema.BuiltinOperator, op, schema.BuiltinOperator.CUSTOM)
        codes = self.file.model.operatorCodes
        codes.append(schema.OperatorCodeT(min(code, 127), op, options.pop("version", 1), code))
        operator = schema.OperatorT(len(codes) - 1, inputs, outputs, customOptions=custom and list(custom))
        if options:
            table = OPTIONS[op.replace("_", "")]
            union = "2" if hasattr(schema.BuiltinOptions2, table) else ""
            setattr(operator, f"builtinOptions{union}Type", getattr(getattr(schema, f"BuiltinOptions{union}"), table))
            setattr(operator, f"builtinOptions{union}", getattr(schema, f"{table}T")(**options))
        self.subgraph.operators.append(operator)
        return outputs if isinstance(out, list) else outputs[0]

    def returning(self, *outputs):
        self.subgraph.outputs = list(outputs)
        return self

    def signature(self, key, inputs, outputs):
        maps = ([schema.TensorMapT(name, index) for name, index in own.items()] for own in (inputs, outputs))
        self.file.model.signatureDefs.append(schema.SignatureDefT(*maps, key, self.index))


def one_op(op, *operands, **settings):
    graph = File().graph()
    outputs = graph.op(op, *operands, **settings)
    return graph.returning(*(outputs if isinstance(outputs, list) else [outputs]))


class LiteRt:
    """Called as a secant Model is, by the names of its tensors. It keeps its state between calls."""

    def __init__(self, content, kernels="optimized"):
        self.interpreter = Interpreter(model_content=content, experimental_op_resolver_type=KERNELS[kernels])
        self.interpreter.allocate_tensors()

    def __call__(self, feeds):
        interpreter = self.interpreter
        inputs = {each["index"]: (each, feeds[each["name"]]) for each in interpreter.get_input_details()}
        if any(tuple(each["shape"]) != x.shape for each, x in inputs.values()):
            for index, (_, x) in inputs.items():
                interpreter.resize_tensor_input(index, x.shape)
            interpreter.allocate_tensors()
        for index, (_, x) in inputs.items():
            interpreter.set_tensor(index, np.char.encode(x) if x.dtype.kind == "U" else x)
        interpreter.invoke()
        return {each["name"]: interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()}


def assert_same(found, wanted, levels=0, tolerance=1e-5):
    """Integers may be `levels` apart, and floats `tolerance` of the largest value."""
    assert list(found) == list(wanted)
    for name, want in wanted.items():
        got = np.asarray(found[name])
        if want.dtype.kind in "OSU":
            assert got.tolist() == np.char.decode(want.astype(bytes)).tolist()
            continue
        assert (got.dtype, got.shape) == (want.dtype, want.shape), name
        if want.dtype.kind in "fc":
            scale = np.abs(want[np.isfinite(want)]).max(initial=0)
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale, err_msg=name)
        elif levels:
            np.testing.assert_allclose(got.astype(np.int64), want, rtol=0, atol=levels, err_msg=name)
        else:
            np.testing.assert_array_equal(got, want, err_msg=name)


def opened(content, folder, **options):
    (folder / "model.tflite").write_bytes(content)
    return sc.load(folder / "model.tflite", **options)


def assert_matches_litert(graph, folder, device="cpu", calls=1, kernels="optimized", **closeness):
    content = graph.file.content()
    model, peer = opened(content, folder, device=device), LiteRt(content, kernels)
    for _ in range(calls):
        assert_same(model(graph.feeds), peer(graph.feeds), **closeness)
    return model
