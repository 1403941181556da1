"""Compare architectures from transformers and timm with PyTorch: `python benchmarks/pytorch_models.py [NAME...]`.

Each has small random weights, and goes through a .pt2 file, `sc.load(module)` and `torch.compile`. It is traced on a
batch of 2, and its output and every parameter's gradient are compared on a batch of 3. `--published` compares the
outputs of three models with their published weights instead.
"""

import argparse
import functools
import tempfile
import traceback
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers

import secant as sc

Inputs = dict[str, torch.Tensor]
TOLERANCE = 1e-3  # of the largest difference, beside the largest element
DOORS = ("pt2", "module", "compile")


class Case(NamedTuple):
    build: Callable[[], torch.nn.Module]
    inputs: Callable[[int], Inputs]  # from the batch size
    output: str = "last_hidden_state"


def text(batch: int) -> Inputs:
    mask = torch.ones(batch, 9, dtype=torch.int64)
    mask[-1, 6:] = 0
    return {"input_ids": torch.randint(3, 99, (batch, 9)), "attention_mask": mask}


def translation(batch: int) -> Inputs:
    return text(batch) | {"decoder_input_ids": torch.randint(3, 99, (batch, 5))}


def floats(name: str, *shape: int) -> Callable[[int], Inputs]:
    return lambda batch: {name: torch.randn(batch, *shape)}


def speech(*shape: int) -> Callable[[int], Inputs]:
    return lambda batch: floats("input_features", *shape)(batch) | {"decoder_input_ids": torch.randint(99, (batch, 5))}


def hf(kind: str, inputs: Any = text, head: str = "", **settings: Any) -> Case:
    def build() -> torch.nn.Module:
        config = transformers.AutoConfig.for_model(kind, **settings)
        config.use_cache = False
        return getattr(transformers, f"AutoModel{head}").from_config(config)

    return Case(build, inputs, "logits" if head else "last_hidden_state")


def timm(name: str, size: int = 32, **settings: Any) -> Case:
    def build() -> torch.nn.Module:
        import timm

        return timm.create_model(name, num_classes=5, **settings)

    return Case(build, floats("x", 3, size, size), "output")


ENCODER = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 48}
WORDS = ENCODER | {"vocab_size": 99, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = WORDS | {"head": "ForCausalLM", "num_key_value_heads": 2, "head_dim": 8}
VISION = ENCODER | {"inputs": floats("pixel_values", 3, 32, 32), "image_size": 32, "patch_size": 8}
SIDE = {"layers": 1, "attention_heads": 4, "ffn_dim": 48}
BOTH = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in SIDE.items()}
SEQ2SEQ = BOTH | {"d_model": 32, "vocab_size": 99, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
PIXELS = floats("pixel_values", 3, 32, 32)
RESNET = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]}

CASES = {
    "bert": hf("bert", head="ForMaskedLM", **WORDS),
    "deberta": hf("deberta-v2", relative_attention=True, pos_att_type=["p2c", "c2p"], position_buckets=8, **WORDS),
    "mpnet": hf("mpnet", **WORDS),
    "modernbert": hf("modernbert", **WORDS | {"num_hidden_layers": 2, "local_attention": 4}),
    "gpt2": hf("gpt2", head="ForCausalLM", n_embd=32, n_layer=1, n_head=4, vocab_size=99),
    "llama": hf("llama", **DECODER),
    "gemma2": hf("gemma2", sliding_window=4, **DECODER),
    "mixtral": hf("mixtral", num_local_experts=4, **DECODER),
    "bloom": hf("bloom", head="ForCausalLM", hidden_size=32, n_layer=1, n_head=4, vocab_size=99),
    "mamba": hf("mamba", hidden_size=16, num_hidden_layers=1, state_size=4, vocab_size=99),
    "t5": hf("t5", translation, d_model=32, d_kv=8, d_ff=48, num_layers=1, num_heads=4, vocab_size=99),
    "bart": hf("bart", translation, **SEQ2SEQ),
    "whisper": hf("whisper", speech(8, 20), num_mel_bins=8, max_source_positions=10, **SEQ2SEQ),
    "wav2vec2": hf(
        "wav2vec2",
        floats("input_values", 200),
        **ENCODER | {"conv_dim": [8, 8], "conv_kernel": [10, 3], "conv_stride": [5, 2]},
        **{"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2},
    ),
    "vit": hf("vit", **VISION),
    "dinov2": hf("dinov2", **VISION | {"image_size": 56}),
    "beit": hf("beit", use_relative_position_bias=True, **VISION),
    "swin": hf("swin", PIXELS, image_size=32, embed_dim=16, depths=[2], num_heads=[2], window_size=4),
    "segformer": hf(
        "segformer",
        PIXELS,
        "ForSemanticSegmentation",
        **{"num_encoder_blocks": 2, "depths": [1, 1], "sr_ratios": [2, 1], "hidden_sizes": [8, 16]},
        **{"patch_sizes": [7, 3], "strides": [4, 2], "num_attention_heads": [1, 2], "decoder_hidden_size": 16},
    ),
    "resnet": hf("resnet", PIXELS, **RESNET),
    "detr": hf(
        "detr",
        PIXELS,
        "ForObjectDetection",
        backbone_config=transformers.ResNetConfig(**RESNET, out_features=["stage2"]),
        **BOTH | {"d_model": 32, "num_queries": 5},
    ),
    "efficientnet": timm("test_efficientnet"),
    "convnext": timm("test_convnext"),
    "nfnet": timm("test_nfnet"),
    "byobnet": timm("test_byobnet"),
    "mambaout": timm("test_mambaout"),
    "densenet": timm("densenet121", growth_rate=8, block_config=(2, 2)),
    "eva": timm("eva02_tiny_patch14_224", 28, img_size=28, embed_dim=32, depth=1, num_heads=2),
    "xcit": timm("xcit_nano_12_p16_224", img_size=32, embed_dim=32, depth=1, cls_attn_layers=1),
}


def published(kind: str, name: str, inputs: Callable[[int], Inputs], output: str) -> Case:
    return Case(functools.partial(getattr(transformers, kind).from_pretrained, name), inputs, output)


PUBLISHED = {
    "whisper": published("AutoModelForSpeechSeq2Seq", "openai/whisper-tiny", speech(80, 3000), "logits"),
    "dinov2": published("AutoModel", "facebook/dinov2-small", floats("pixel_values", 3, 224, 224), "last_hidden_state"),
    "detr": published(
        "AutoModelForObjectDetection", "facebook/detr-resnet-50", floats("pixel_values", 3, 224, 256), "logits"
    ),
}


def built(case: Case, is_random: bool) -> torch.nn.Module:
    torch.manual_seed(0)
    module = case.build().eval()
    if hasattr(module, "config"):
        module.config.use_cache = False
    with torch.no_grad():  # a scale that starts at zero would hide its branch
        for parameter in module.parameters() if is_random else ():
            parameter += 0.05 * torch.randn_like(parameter)
    return module


def in_pytorch(module: Any, run: Any, case: Case, inputs: Inputs, with_gradients: bool) -> dict[str, np.ndarray]:
    with torch.set_grad_enabled(with_gradients):
        found = run(**inputs)
    output = found if isinstance(found, torch.Tensor) else found[case.output]
    trained = {name: x for name, x in module.named_parameters() if x.requires_grad and with_gradients}
    gradients = trained and torch.autograd.grad(output.sin().sum(), [*trained.values()], materialize_grads=True)
    return {name: x.detach().numpy() for name, x in {"": output, **dict(zip(trained, gradients))}.items()}


def in_secant(model: Any, case: Case, inputs: Inputs, with_gradients: bool) -> dict[str, Any]:
    arrays, wanted = {name: x.numpy() for name, x in inputs.items()}, case.output
    if not with_gradients:
        return {"": model(arrays)[wanted]}

    def loss(model: Any, arrays: Any) -> Any:
        output = model(arrays)[wanted]
        return sc.sum(sc.sin(output)), output

    (_, output), gradients = sc.jit(sc.value_and_grad(loss, has_aux=True))(model, arrays)
    return {"": output, **gradients}


def through(door: str, module: Any, case: Case, inputs: Inputs, with_gradients: bool) -> dict[str, Any]:
    example = case.inputs(2)
    if door == "compile":
        torch.compiler.reset()
        compiled = torch.compile(module, backend="secant")
        for x in example.values():
            torch._dynamo.maybe_mark_dynamic(x, 0)
        in_pytorch(module, compiled, case, example, with_gradients)
        return in_pytorch(module, compiled, case, inputs, with_gradients)
    if door == "module":
        return in_secant(sc.load(module, example=example), case, inputs, with_gradients)
    shapes = torch.export.ShapesCollection()
    for x in example.values():
        shapes[x] = {0: torch.export.Dim.DYNAMIC}
    with tempfile.TemporaryDirectory() as folder:
        torch.export.save(torch.export.export(module, (), example, dynamic_shapes=shapes), f"{folder}/model.pt2")
        return in_secant(sc.load(f"{folder}/model.pt2"), case, inputs, with_gradients)


def error(found: dict[str, Any], wanted: dict[str, np.ndarray]) -> float:
    """A gradient that is nothing but rounding, such as that of a key's bias, is measured beside the others."""
    assert found.keys() == wanted.keys(), f"the parameters differ: {found.keys() ^ wanted.keys()}"
    assert all(found[name].shape == x.shape for name, x in wanted.items()), "the shapes differ"
    floor = 1e-3 * max((np.abs(x).max() for name, x in wanted.items() if name), default=0)
    scales = {name: max(np.abs(x).max(), floor if name else 0) for name, x in wanted.items()}
    return float(np.max([np.abs(np.asarray(found[name]) - x).max() / scales[name] for name, x in wanted.items()]))


def errors(case: Case, doors: Any = DOORS, is_random: bool = True) -> Any:
    module, inputs = built(case, is_random), case.inputs(3)
    wanted = in_pytorch(module, module, case, inputs, is_random)
    return {door: error(through(door, module, case, inputs, is_random), wanted) for door in doors}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--doors", default=",".join(DOORS))
    parser.add_argument("--published", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    cases, failures = PUBLISHED if options.published else CASES, 0
    for name in options.names or cases:
        for door in options.doors.split(","):
            try:
                (found,) = errors(cases[name], [door], not options.published).values()
            except Exception:
                found = np.inf
                print(traceback.format_exc(-4)[-1800:])
            failures += not found < TOLERANCE
            print(f"{name:14}{door:9}{found:.1e}{'' if found < TOLERANCE else '  FAILS'}", flush=True)
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main()
