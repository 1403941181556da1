"""The options of custom ops. Most are a FlexBuffer map, some of MediaPipe's a C struct, and a Flex op's a NodeDef."""

import struct
from contextlib import suppress
from typing import Any

from secant.interop.formats.tensorflow import schema as tensorflow_schema
from secant.interop.formats.tensorflow.ops.common import IMPLIED_ATTRIBUTES, RESULT_TYPES
from secant.interop.formats.tensorflow.tensors import Decoder, decoded
from secant.interop.formats.tflite.ops.flex import FLEX
from secant.interop.formats.tflite.schema import ACTIVATION
from secant.interop.io.flatbuffer import DAMAGE, flat_flexbuffer

POOL = ("padding", "stride_w", "stride_h", "filter_w", "filter_h", "activation")
STRUCTS = {"Convolution2DTransposeBias": POOL[:3], "MaxPoolingWithArgmax2D": POOL, "MaxUnpooling2D": POOL[:5]}
ENUMS = {"padding": dict(enumerate(("UNKNOWN", "SAME", "VALID"))), "activation": dict(enumerate(ACTIVATION.kind))}


def custom_attributes(op: str, options: bytes, decoder: Decoder) -> dict[str, Any]:
    """Options in a form that secant does not know are the one attribute `custom_options`."""
    if not options:
        return {}
    if names := STRUCTS.get(op):
        fields = zip(names, struct.unpack_from(f"<{len(names)}i", options))
        return {name: ENUMS.get(name, {}).get(number, number) for name, number in fields}
    if op.startswith(FLEX):
        return _flex_attributes(op.removeprefix(FLEX), options, decoder)
    with suppress(*DAMAGE):
        if isinstance(entries := flat_flexbuffer(options), dict):
            return {str(key): decoded(x) if isinstance(x, bytes) else x for key, x in entries.items()}
    return {"custom_options": options}


def _flex_attributes(op: str, options: bytes, decoder: Decoder) -> dict[str, Any]:
    _, serialized = flat_flexbuffer(options)
    try:
        stored = tensorflow_schema.parse("Node", serialized).attr  # type: ignore[arg-type]
    except tensorflow_schema.PARSE_ERRORS as error:
        raise ValueError(f"the options of {FLEX}{op} do not parse") from error
    names = (name for name in sorted(stored) if name not in IMPLIED_ATTRIBUTES or name == RESULT_TYPES.get(op))
    return {name: decoder.attribute(stored[name]) for name in names if not name.startswith("_")}
