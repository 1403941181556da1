"""Files that users mistake for models that secant opens. A format that gains a folder leaves this list."""

from secant.interop.io.detection import Refusal, Sample

NOT_OPENED = ", which secant does not open. "


def _is_pickle(sample: Sample) -> bool:
    return sample.begins(rb"\x80[\x02-\x05]") or any(name.endswith("/data.pkl") for name in sample.members)


REFUSED = (
    Refusal(
        _is_pickle,
        f"is a PyTorch file or another pickle{NOT_OPENED}Save the model as a .pt2 with torch.export.save, or pass the "
        "module itself: sc.load(module, example=inputs)",
        (".pt", ".pth"),
    ),
    Refusal(lambda sample: sample.begins(rb"\x93NUMPY"), "is a NumPy array, not a model"),
    Refusal(
        lambda sample: bool(sample.members) and all(name.endswith(".npy") for name in sample.members),
        "is a set of NumPy arrays, not a model",
    ),
    Refusal(
        lambda sample: sample.begins(rb"\x1f\x8b|BZh|\xfd7zXZ|.{257}ustar"),
        "is a compressed file or a tar archive. Unpack it first",
    ),
)
