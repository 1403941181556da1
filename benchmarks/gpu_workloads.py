"""What races PyTorch on a GPU, and the targets for an H100. Nothing is downloaded.

Float32 is true float32 on both sides. For inference in bfloat16 the weights and activations have that dtype.
Training in bfloat16 is mixed precision: `precision="bfloat16"` here, and autocast there.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import engines
import numpy as np
from measure import Arrays, Call
from networks import Bert, Llama, Matmul, ResNet, random_weights
from workloads import Workload, uniform

LEARNING_RATE = 2e-5
TOLERANCES = {"float32": 1e-4, "bfloat16": 0.1}  # the two libraries round to bfloat16 in different places


def _mean_square(network: Any, nn: Any, weights: Any, ids: Any) -> Any:
    """A loss that the last norm does not make constant."""
    return ((network(nn, weights, ids)[..., ::2] - 1) ** 2).mean()


def in_secant(network: Any, array: np.ndarray, dtype: str, trains: bool, device: str) -> Call:
    import secant as sc

    def tensor(x: np.ndarray) -> Any:
        return sc.asarray(x if trains or x.dtype != np.float32 else x.astype(getattr(sc, dtype)), device=device)

    weights, x = {name: tensor(own) for name, own in random_weights(network.shapes()).items()}, tensor(array)
    if not trains:
        run = sc.jit(lambda x: network(sc.nn, weights, x))
        return engines.waited_for(lambda: {"y": run(x)}, device)
    weights = {name: sc.nn.Parameter(weight) for name, weight in weights.items()}
    optimizer = sc.optim.AdamW(weights, lr=LEARNING_RATE)

    @partial(sc.jit, precision=dtype)
    def step(x: Any) -> Any:
        loss, gradients = sc.value_and_grad(partial(_mean_square, network, sc.nn))(weights, x)
        optimizer.step(gradients)
        return loss

    return engines.waited_for(lambda: {"loss": step(x)}, device)


def torch_device() -> str:
    torch = engines.torch_module()
    return torch.accelerator.current_accelerator().type if torch.accelerator.is_available() else "cpu"


def in_every_mode(make: Callable[[Any, str, Callable[..., Any]], Call]) -> dict[str, Call]:
    """`make(torch, device, compile)` sets the work up anew for each of PyTorch's ways to run it."""
    torch, device = engines.torch_module(), torch_device()
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    if device == "cpu":
        return {"PyTorch on the CPU": make(torch, device, lambda function: function)}
    calls = {"PyTorch": make(torch, device, lambda function: function)}
    if device == "cuda":
        calls["CUDA graph"] = _recorded(torch, make(torch, device, lambda function: function))
        calls["torch.compile"] = _recorded(torch, make(torch, device, torch.compile))
    return {name: lambda call=call: (call(), torch.accelerator.synchronize())[0] for name, call in calls.items()}


def _recorded(torch: Any, call: Call) -> Call:
    """As one CUDA graph, after the calls on a side stream that PyTorch asks for."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            call()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        results = call()
    return lambda held=call: (graph.replay(), results)[1]  # the graph reads tensors that only `call` keeps alive


def in_torch(network: Any, array: np.ndarray, dtype: str, trains: bool, torch: Any, device: str, compile: Any) -> Call:
    def tensor(x: np.ndarray) -> Any:
        narrow = None if trains or x.dtype != np.float32 else getattr(torch, dtype)
        layout = torch.channels_last if x.ndim == 4 and dtype == "bfloat16" else torch.contiguous_format
        return torch.tensor(x).to(device, narrow, memory_format=layout)

    weights, x = {name: tensor(own) for name, own in random_weights(network.shapes()).items()}, tensor(array)
    if not trains:
        run = compile(lambda x: network(torch.nn.functional, weights, x))
        return lambda: {"y": run(x)}
    parameters = [weight.requires_grad_() for weight in weights.values()]
    optimizer = torch.optim.AdamW(parameters, lr=LEARNING_RATE, fused=True, capturable=device == "cuda")
    loss_of = compile(lambda x: _mean_square(network, torch.nn.functional, weights, x))

    def step() -> Any:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=dtype == "bfloat16", cache_enabled=False):
            loss = loss_of(x)
        loss.backward()
        optimizer.step()
        return {"loss": loss.detach()}

    return step


def chain_in_torch(array: np.ndarray, torch: Any, device: str, compile: Any) -> Call:
    x, run = torch.tensor(array, device=device, requires_grad=True), compile(partial(engines.chain, torch, torch.rsqrt))
    return lambda: {"value": (value := run(x)).detach(), "gradient": torch.autograd.grad(value, x)[0]}


def llama_in_secant(llama: Llama, prompt: int, tokens: int, device: str) -> Call:
    """Later calls find the prompt in the KV cache, so they only decode."""
    import secant as sc
    from secant.language.config import DecoderConfig
    from secant.language.decoder import Decoder

    weights = {name: sc.asarray(x, device=device) for name, x in random_weights(llama.shapes(), sc.bfloat16).items()}
    lm = Decoder(DecoderConfig.from_dict({"model_type": "llama", **llama._asdict()}), weights)
    settings = {"max_new_tokens": tokens, "min_new_tokens": tokens, "temperature": 0}
    return lambda: {"ids": np.array(sc.generate(lm, list(range(10, 10 + prompt)), **settings))}


def race(network: Any, array: np.ndarray, dtype: str, target: float, trains: bool = False, **facts: Any) -> Workload:
    settings = network, array, dtype, trains
    peers = {"PyTorch": partial(in_every_mode, partial(in_torch, *settings))}
    facts |= {"tolerance": TOLERANCES[dtype], "compared_calls": 3 if trains else 1}
    return Workload(partial(in_secant, *settings), peers, target, **facts)


def chain(size: int) -> Workload:
    x = uniform(-1.4, 1.4, size)
    peers = {"PyTorch": partial(in_every_mode, partial(chain_in_torch, x))}
    return Workload(partial(engines.chain_in_secant, x), peers, target=0, copied_bytes=x.nbytes, bandwidth_target=0.85)


def matmul(side: int, dtype: str, target: float) -> Workload:
    x, network = uniform(-1, 1, side, side, seed=1), Matmul(side)

    def exact() -> Arrays:
        return {"y": network(None, random_weights(network.shapes()), x[:64].astype(float))}

    return race(network, x, dtype, target, flops=2 * side**3, exact=exact if dtype == "float32" else None)


def decode(llama: Llama, prompt: int, tokens: int) -> Workload:
    """A copy of half the bytes moves as many as are read here."""
    read = sum(2 * math.prod(shape) for name, shape in llama.shapes().items() if "embed" not in name)
    secant = partial(llama_in_secant, llama, prompt, tokens)
    return Workload(secant, {}, copied_bytes=read * tokens // 2, bandwidth_target=0.6)


def races(is_toy: bool) -> dict[str, Callable[[], Workload]]:
    """Toy sizes show only that everything runs."""
    minilm, bert, resnet, llama = Bert(6, 384, 12), Bert(12, 768, 12), ResNet(), Llama()
    tokens, side, most = 128, 224, 64
    if is_toy:
        minilm = bert = Bert(1, 32, 1, words=50)
        resnet, llama, tokens, side, most = ResNet((1,), 8), Llama(1, 64, 64, 2, 1, 64), 16, 16, 2

    def text(network: Bert, batch: int, *others: Any) -> Workload:
        return race(network, np.random.default_rng(0).integers(0, network.words, (min(batch, most), tokens)), *others)

    def images(batch: int, *others: Any) -> Workload:
        return race(resnet, uniform(-1, 1, min(batch, most), 3, side, side), *others)

    found = {"chain": partial(chain, 2**12 if is_toy else 2**26), "minilm-1": partial(text, minilm, 1, "float32", 1.5)}
    targets = {"float32": (2, 1.8, 1.5, 1.5), "bfloat16": (0.85, 1, 0.9, 1)}
    for dtype, (of_matmul, of_bert, of_resnet, of_training) in targets.items():
        found[f"matmul-{dtype}"] = partial(matmul, 64 if is_toy else 4096, dtype, of_matmul)
        found[f"bert-32-{dtype}"] = partial(text, bert, 32, dtype, of_bert)
        found |= {f"resnet50-{batch}-{dtype}": partial(images, batch, dtype, of_resnet) for batch in (1, 64)}
        found[f"train-minilm-32-{dtype}"] = partial(text, minilm, 32, dtype, of_training, True)
    return found | {"decode-llama-1b": partial(decode, llama, tokens, 3 if is_toy else 32)}
