"""Small whole models, in the forms that LiteRT's converter and MediaPipe give them."""

import io
import zipfile

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.interop.building import floats
from tests.interop.formats.tflite.building import File, Stored, Type, const, ints

I8, I32 = np.int8, np.int32
IMAGES = floats(1, 6, 6, 3)
FILTER, MATRIX = floats(4, 3, 3, 3, seed=1) / 4, floats(3, 144, seed=2) / 12
LABELS = ["cat", "dog", "émeu"]
STORAGES = ("float32", "float16", "sparse", "dynamic", "integer")


def sparse(graph, array, name=None, block=1):
    """The last axis is compressed, in blocks of this length."""
    blocks = array.reshape(-1, array.shape[-1] // block, block)
    is_stored = blocks.any(axis=-1)
    segments = schema.Int32VectorT([0, *np.cumsum(is_stored.sum(axis=1)).tolist()])
    levels = [schema.DimensionMetadataT(0, size) for size in array.shape[:-1]]
    levels.append(schema.DimensionMetadataT(1, 0, 1, segments, 3, schema.Uint8VectorT(is_stored.nonzero()[1].tolist())))
    levels += [schema.DimensionMetadataT(0, block)] * (block > 1)
    sparsity = schema.SparsityParametersT(list(range(len(levels))), [array.ndim - 1] * (block > 1), levels)
    buffer = graph.file.buffer(blocks[is_stored].tobytes())
    return graph.op("DENSIFY", graph.tensor(Type(shape=array.shape), name, buffer=buffer, sparsity=sparsity))


def classifier(storage="float32"):
    """A convolution, a dense layer and a softmax, with labels."""
    graph = File().graph()

    def kind(scale, zero_point=0):
        return Type(I8, scale, zero_point) if storage == "integer" else Type()

    def weights(array, name, input_scale):
        bias = floats(len(array), seed=3) / 10
        if storage in ("dynamic", "integer"):
            scale = np.abs(array).reshape(len(array), -1).max(axis=1) / 100
            matrix = graph.add(const(np.round(array.T / scale).T, I8, scale), name)
            bias = (
                const(bias / (scale * input_scale), I32, scale * input_scale) if storage == "integer" else const(bias)
            )
            return matrix, graph.add(bias, f"{name}/bias")
        if storage == "float16":
            matrix = graph.op("DEQUANTIZE", graph.add(const(array, np.float16), name))
        else:
            matrix = sparse(graph, array * (array > 0), name) if storage == "sparse" else graph.add(const(array), name)
        return matrix, graph.add(const(bias), f"{name}/bias")

    x = graph.add(IMAGES, "images", shapeSignature=[-1, 6, 6, 3])
    x = graph.op("QUANTIZE", x, out=kind(0.03)) if storage == "integer" else x
    window = {"strideH": 1, "strideW": 1, "fusedActivationFunction": 1}
    x = graph.op("CONV_2D", x, *weights(FILTER, "filter", 0.03), out=kind(0.02, -128), **window)
    x = graph.op("RESHAPE", x, ints(-1, 144), out=kind(0.02, -128))
    x = graph.op("FULLY_CONNECTED", x, *weights(MATRIX, "matrix", 0.02), out=kind(0.08), name="logits")
    x = graph.op("SOFTMAX", x, out=kind(1 / 256, -128), beta=1.0, name="y" if storage != "integer" else None)
    graph.returning(graph.op("DEQUANTIZE", x, name="y") if storage == "integer" else x)
    graph.file.model.metadata = [schema.MetadataT("TFLITE_METADATA", graph.file.buffer(_metadata()))]
    return graph.file.content() + zipped({"labels.txt": "\r\n".join(LABELS).encode()})


def _metadata():
    """A ModelMetadata with a name, and a file of labels for the first output."""
    builder = flatbuffers.Builder()

    def table(offsets, file_type=0):
        builder.StartObject(8)
        for slot, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        builder.PrependInt8Slot(2, file_type, 0)
        return builder.EndObject()

    def vector(offset):
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    output = table({6: vector(table({0: builder.CreateString("labels.txt")}, file_type=2))})
    builder.Finish(table({0: builder.CreateString("pets"), 3: vector(table({3: vector(output)}))}), b"M001")
    return bytes(builder.Output())


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return file.getvalue()


def bundle():
    inner = zipped({"gestures.tflite": classifier("float16")})
    return b"\0\0" + zipped({"pets.tflite": classifier(), "inner.task": inner, "settings.binarypb": b"\x08\x01"})


def recurrence(steps=5):
    """A loop as Keras's recurrent layers become one: it counts, and writes each state into a list of rows."""
    file = File()
    main, cond, body = file.graph(), file.graph(), file.graph()
    start = [const(0, I32), const(np.zeros((steps, 2, 3), np.float32)), floats(2, 3)]
    operands = [main.add(x, name) for x, name in zip(start, ["zero", "empty", "x"])]
    count, *_ = (cond.add(np.asarray(getattr(x, "array", x))) for x in [*start, floats(3, 3)])
    cond.returning(cond.op("LESS", count, const(steps, I32), out=bool))
    i, rows, state, matrix = (body.add(np.asarray(getattr(x, "array", x))) for x in [*start, floats(3, 3)])
    following = body.op("ADD", i, const(1, I32), out=I32)
    state = body.op("TANH", body.op("FULLY_CONNECTED", state, matrix, None))

    def vector(first, rest):
        return body.op("CONCATENATION", body.op("RESHAPE", first, ints(1), out=I32), ints(rest, rest), out=I32, axis=0)

    before = body.op("SLICE", rows, ints(0, 0, 0), vector(i, -1))
    after = body.op("SLICE", rows, vector(following, 0), ints(-1, -1, -1))
    rows = body.op("CONCATENATION", before, body.op("RESHAPE", state, ints(1, 2, 3)), after, axis=0)
    body.returning(following, rows, state, matrix)
    operands.append(main.add(const(floats(3, 3, seed=4)), "matrix"))
    results = main.op("WHILE", *operands, out=[I32, *[np.float32] * 3], condSubgraphIndex=1, bodySubgraphIndex=2)
    return main.returning(main.op("NEG", results[1], name="y"))


def ring_buffer():
    """A streaming model: a variable holds the last rows, and an initializer gives its first value."""
    file = File()
    main, first = file.graph(), file.graph()
    first.op("ASSIGN_VARIABLE", first.op("VAR_HANDLE", out="resource", sharedName="rows"), const(floats(2, 3)), out=[])
    main.op("CALL_ONCE", out=[], initSubgraphIndex=1)
    handle = main.op("VAR_HANDLE", out="resource", sharedName="rows")
    old = main.op("READ_VARIABLE", handle, out=Type(shape=(2, 3)))
    rows = main.op("CONCATENATION", old, floats(1, 3, seed=1), axis=0)
    main.op("ASSIGN_VARIABLE", handle, main.op("SLICE", rows, ints(1, 0), ints(2, 3)), out=[])
    return main.returning(main.op("SUM", rows, ints(0), keepDims=False))


def two_signatures():
    """Both multiply by one matrix, whose buffer they share. The second adds to that."""
    file = File()
    buffer = file.buffer(floats(3, 3).tobytes())
    for key in ("plain", "shifted"):
        graph = file.graph()
        x = graph.add(Stored(floats(2, 3)), f"{key}_x:0")
        y = graph.op("FULLY_CONNECTED", x, graph.tensor(Type(shape=(3, 3)), "matrix", buffer=buffer), None)
        inputs = {"x": x} | ({"shift": graph.add(floats(3))} if key == "shifted" else {})
        y = graph.op("ADD", y, inputs["shift"]) if key == "shifted" else y
        graph.returning(y).signature(key, inputs, {"y": y})
    return file
