"""The commands, their options and their help. Each makes a report, which is printed as text or as JSON."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

import secant
from secant.base.errors import SecantError
from secant.base.system import is_closed_pipe
from secant.cli import benchmark, converting, diagnosis, generating, inspection, lookup, running, terminal
from secant.cli.media import MediaReader
from secant.core.backend import DEFAULT_DEVICE
from secant.generation.settings import Arguments

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

ModelPath = Annotated[
    str, typer.Argument(metavar="MODEL", help="A file, a folder or a zip with one model, or hf://owner/repo/file.")
]
Device = Annotated[str, typer.Option(metavar="NAME", help="Where it runs: cpu, gpu, cuda, webgpu or reference.")]
Signature = Annotated[str | None, typer.Option(metavar="NAME", help="Which signature of the model to use.")]
Values = Annotated[
    list[str] | None,
    typer.Option("--value", metavar="NAME", help="Compute this value instead of the outputs. May be repeated."),
]
Sizes = Annotated[
    list[str] | None,
    typer.Option("--size", metavar="NAME=N", help="Set a dynamic dimension (else 1 if first, or 64). Repeatable."),
]
Examples = Annotated[
    list[str] | None,
    typer.Option("--input", metavar="FILE", help="Real inputs, as `run` takes them. The rest are made up."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")]
MaxNewTokens = Annotated[
    int | None, typer.Option("--max-new-tokens", "-n", min=0, metavar="N", help="Stop after so many tokens.")
]
MinNewTokens = Annotated[int | None, typer.Option(min=0, metavar="N", help="Do not end before so many tokens.")]
Temperature = Annotated[float | None, typer.Option(min=0, metavar="X", help="Higher is more varied, and 0 is greedy.")]
TopK = Annotated[int | None, typer.Option(min=0, metavar="N", help="Draw from the N likeliest tokens, or with 0 all.")]
TopP = Annotated[
    float | None, typer.Option(min=0, max=1, metavar="P", help="Draw from the likeliest tokens that add up to P.")
]
MinP = Annotated[
    float | None,
    typer.Option(min=0, max=1, metavar="P", help="Draw from tokens at least P times as likely as the best."),
]
Penalty = Annotated[float | None, typer.Option(min=0, metavar="X", help="Above 1, a token is less likely to recur.")]
Seed = Annotated[int | None, typer.Option(min=0, metavar="N", help="Draw the same tokens on each run.")]
Stops = Annotated[list[str] | None, typer.Option("--stop", metavar="TEXT", help="End before this text. Repeatable.")]
System = Annotated[str | None, typer.Option(metavar="TEXT", help="A system message for the chat template.")]


def _examples(*commands: str) -> str:
    return "\n".join(["\b", "Examples:", *(f"  secant {command}" for command in commands)])  # \b keeps the lines


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"secant {secant.__version__}")
        raise typer.Exit


@app.callback(epilog=_examples("inspect model.onnx", "run model.onnx in.npz -o out.npz", "convert model.h5 model.onnx"))
def start(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Inspect, run, convert and time models, without their frameworks.

    It opens ONNX, PyTorch (.pt2), TFLite, TensorFlow, TF.js, Keras, GGUF and Hugging Face models.
    """


@app.command(
    epilog=_examples(
        "inspect model.onnx",
        "inspect saved_model/ --signature serving_default --weights",
        "inspect tm-my-image-model.zip --picture graph.svg",
    )
)
def inspect(
    model: ModelPath,
    weights: Annotated[bool, typer.Option("--weights", help="List every weight, not only the largest.")] = False,
    values: Annotated[bool, typer.Option("--values", help="List every inner value and its type.")] = False,
    picture: Annotated[Path | None, typer.Option(metavar="FILE.svg", help="Draw the graph into this file.")] = None,
    signature: Signature = None,
    as_json: AsJson = False,
) -> None:
    """Show inputs, outputs, weights, ops and what is unsupported."""
    report = inspection.inspect(model, signature, values, picture)
    terminal.print_json(report) if as_json else inspection.show(report, weights)


@app.command(
    epilog=_examples(
        "run model.onnx inputs.npz --output outputs.npz",
        "run model.keras image.npy --value dense/linear",
        "run classifier.onnx cat.jpg --pixels imagenet --labels classes.txt",
        "run model.onnx input_ids=ids.npy attention_mask=mask.npy --json",
    )
)
def run(
    model: ModelPath,
    inputs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="INPUTS...",
            help="An .npz of inputs by name; or .npy, image or sound files, in order or as NAME=FILE.",
        ),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write an .npz, or an .npy of one output.")
    ] = None,
    values: Values = None,
    device: Device = DEFAULT_DEVICE,
    signature: Signature = None,
    pixels: Annotated[
        str | None,
        typer.Option(metavar="SCALE", help="What the model takes of an image: 0..1, -1..1, 0..255 or imagenet."),
    ] = None,
    sample_rate: Annotated[
        int | None, typer.Option(min=1, metavar="HZ", help="The rate at which it takes sound.")
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The names of the classes: one on each line, or JSON.")
    ] = None,
    top: Annotated[int, typer.Option(min=0, metavar="N", help="How many classes to show. 0 shows the numbers.")] = 5,
    as_json: AsJson = False,
) -> None:
    """Run a model on NumPy files, an image or a sound, and print or save its outputs."""
    reader = MediaReader(pixels, sample_rate)
    report = running.run(model, inputs or [], output, values or None, device, signature, reader, labels, top)
    terminal.print_json(report) if as_json else running.show(report)


@app.command(
    epilog=_examples(
        "convert tfjs_folder/ model.onnx",
        "convert model.keras logits.onnx --value dense/linear --opset 17",
        "convert frozen.pb model.onnx --shape image=batch,height,width,3 --input image.npy",
        "convert model.onnx small.onnx --quantize int8 --calibration images.npy",
        "convert hf://HuggingFaceTB/SmolLM2-135M-Instruct model.gguf --quantize q4_0",
    )
)
def convert(
    model: ModelPath,
    target: Annotated[
        str, typer.Argument(metavar="TARGET", help="An .onnx or .gguf file, or a path of the model's own format.")
    ],
    shapes: Annotated[
        list[str] | None,
        typer.Option(
            "--shape", metavar="NAME=A,B", help="An input's shape in the file. Names are dynamic. Repeatable."
        ),
    ] = None,
    opset: Annotated[int | None, typer.Option(metavar="N", help="The version of ONNX's ops.")] = None,
    quantize: Annotated[
        str | None, typer.Option(metavar="SCHEME", help="Quantize it first: int8, int4, float16, q8_0 or q4_0.")
    ] = None,
    calibration: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="Real inputs, to fix int8's scales by. Repeatable.")
    ] = None,
    sizes: Sizes = None,
    inputs: Examples = None,
    tolerance: Annotated[
        float | None,
        typer.Option(min=0, metavar="X", help="The difference allowed, as a share of the largest value (else 0.001)."),
    ] = None,
    values: Values = None,
    device: Device = DEFAULT_DEVICE,
    signature: Signature = None,
    as_json: AsJson = False,
) -> None:
    """Write a model as ONNX or GGUF, then run both and show the difference."""
    report = converting.convert(
        model,
        target,
        shapes=shapes or [],
        sizes=sizes or [],
        files=inputs or [],
        values=values or None,
        opset=opset,
        scheme=quantize,
        calibration=calibration or [],
        announce=(lambda _: None) if as_json else converting.show,
        tolerance=tolerance,
        device=device,
        signature=signature,
    )
    terminal.print_json(report) if as_json else converting.show_outcome(report)
    if not report["accepted"]:
        raise typer.Exit(1)


@app.command(
    epilog=_examples(
        "bench model.onnx",
        "bench model.onnx --size batch_size=8 --size sequence_length=128",
        "bench model.json --input inputs.npz --runs 100 --json",
    )
)
def bench(
    model: ModelPath,
    sizes: Sizes = None,
    inputs: Examples = None,
    runs: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="How many calls to time. By default, two seconds' worth.")
    ] = None,
    values: Values = None,
    device: Device = DEFAULT_DEVICE,
    signature: Signature = None,
    as_json: AsJson = False,
) -> None:
    """Time loading and calling a model, on made-up inputs."""
    report = benchmark.bench(model, sizes or [], inputs or [], runs, values or None, device, signature)
    terminal.print_json(report) if as_json else benchmark.show(report)


@app.command(
    epilog=_examples(
        'generate model.gguf "What is the capital of France?" --temperature 0',
        'generate model_folder/ "Once upon a time" --raw --max-new-tokens 64 --seed 1 --top-p 0.9',
    )
)
def generate(
    model: ModelPath,
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="The text, or - to read it from standard input.")],
    raw: Annotated[bool, typer.Option("--raw", help="Continue the text as it is, with no chat template.")] = False,
    max_new_tokens: MaxNewTokens = None,
    min_new_tokens: MinNewTokens = None,
    temperature: Temperature = None,
    top_k: TopK = None,
    top_p: TopP = None,
    min_p: MinP = None,
    repetition_penalty: Penalty = None,
    seed: Seed = None,
    stop: Stops = None,
    system: System = None,
    device: Device = DEFAULT_DEVICE,
    as_json: AsJson = False,
) -> None:
    """Stream a language model's answer to a prompt."""
    settings = Arguments(max_new_tokens, min_new_tokens, temperature, top_k, top_p, min_p, repetition_penalty, stop)
    answer = generating.answer(model, prompt, raw, generating.Options(settings, seed, system, device))
    terminal.print_json(answer.finished().report()) if as_json else answer.show()


@app.command(
    epilog=_examples("chat hf://HuggingFaceTB/SmolLM2-135M-Instruct", 'chat model.gguf --system "Answer in French."')
)
def chat(
    model: ModelPath,
    max_new_tokens: MaxNewTokens = None,
    min_new_tokens: MinNewTokens = None,
    temperature: Temperature = None,
    top_k: TopK = None,
    top_p: TopP = None,
    min_p: MinP = None,
    repetition_penalty: Penalty = None,
    seed: Seed = None,
    stop: Stops = None,
    system: System = None,
    device: Device = DEFAULT_DEVICE,
) -> None:
    """Talk with a language model, a line at a time."""
    settings = Arguments(max_new_tokens, min_new_tokens, temperature, top_k, top_p, min_p, repetition_penalty, stop)
    generating.chat(model, generating.Options(settings, seed, system, device))


@app.command(epilog=_examples("ops", "ops rsqrt", "ops RealDiv --json"))
def ops(
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="secant's, TensorFlow's or ONNX's name. Without it, list all.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show an op's gradient, kernels, and TensorFlow and ONNX names."""
    report, show = (lookup.listing(), lookup.show_listing) if name is None else (lookup.find(name), lookup.show)
    terminal.print_json(report) if as_json else show(report)


@app.command(epilog=_examples("doctor", "doctor --device cuda --json"))
def doctor(
    devices: Annotated[
        list[str] | None, typer.Option("--device", metavar="NAME", help="Check only this device. Repeatable.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show this machine, and check each device against the reference."""
    report: terminal.Report = diagnosis.describe() | {"devices": []}
    if not as_json:  # each part at once, in case a driver crashes the process
        diagnosis.show(report)
    for device in map(diagnosis.checked, diagnosis.devices(devices or [])):
        report["devices"].append(device)
        if not as_json:
            diagnosis.show_device(device)
    if as_json:
        terminal.print_json(report)
    if not all(device["passed"] for device in report["devices"]):
        raise typer.Exit(1)


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with 0, with 1 after an error in a file or a model, and with 2 after one in the command's syntax."""
    try:
        app(arguments, prog_name="secant")
    except (SecantError, OSError, MemoryError) as error:
        if is_closed_pipe(error):  # as after `| head`. Python would fail again to write the rest as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        else:
            terminal.print_error(str(error) or "there is not enough memory.")
        raise SystemExit(1) from None
