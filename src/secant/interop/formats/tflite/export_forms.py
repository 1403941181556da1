"""What to trace for an ONNX file in place of ops whose results have data-dependent shapes: TensorFlow's forms."""

from typing import Any

from secant.base.dtypes import DType
from secant.interop.formats.tensorflow.to_onnx import forms, lists, ragged  # noqa: F401  (each adds its forms)
from secant.interop.formats.tflite.ops.flex import FLEX
from secant.interop.formats.tflite.ops.shapes import target_shape
from secant.interop.graph.dialect import ExportForms
from secant.interop.graph.op_table import Ints, OpTable
from secant.tensor import Tensor

ALWAYS = OpTable({f"{FLEX}{name}": form for name, form in forms.ALWAYS.items()})
ALWAYS |= {"IF": forms.ALWAYS["If"], "WHILE": forms.ALWAYS["While"], "WHERE": forms.ALWAYS["Where"]}

WHEN_NEEDED = OpTable({f"{FLEX}{name}": form for name, form in forms.WHEN_NEEDED.items()})
WHEN_NEEDED |= {"RANGE": forms.WHEN_NEEDED["Range"], "SLICE": forms.WHEN_NEEDED["Slice"]}

COUNTS = {f"{FLEX}{name}": places for name, places in forms.COUNTS.items()} | {
    "FILL": (0,),
    **dict.fromkeys(["BROADCAST_TO", "ONE_HOT", "PAD", "PADV2", "TILE", "TOPK_V2"], (1,)),
    **dict.fromkeys(["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"], (1,)),
    **dict.fromkeys([f"UNSORTED_SEGMENT_{kind}" for kind in ("SUM", "PROD", "MIN", "MAX")], (2,)),
}


@WHEN_NEEDED.register("RESHAPE", since=1)
def reshape(x: Tensor, shape: Tensor | None = None, *, new_shape: Ints = ()) -> Tensor:
    return forms.reshape(x, target_shape(shape, new_shape))


@WHEN_NEEDED.register("STRIDED_SLICE", since=1)
def strided_slice(x: Tensor, begin: Tensor, end: Tensor, strides: Tensor, **options: Any) -> Tensor:
    return forms.strided_slice(x, begin, begin + end if options.pop("offset", False) else end, strides, **options)


@WHEN_NEEDED.register("UNIQUE", since=1, outputs=2)
def unique(x: Tensor, *, dtype: DType) -> list[Tensor]:
    return forms.unique(x, out_idx=dtype)[:2]


FORMS = ExportForms(ALWAYS, WHEN_NEEDED, COUNTS)
