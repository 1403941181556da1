"""How each engine does each kind of work. A function here sets the work up and gives the call to time.

Each runs in a process of its own, and imports only its own engine. A call gives its results by name.
"""

import itertools
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from measure import THREADS, Arrays, Call

MINILM = "sentence-transformers/all-MiniLM-L6-v2"  # the weights that the ONNX file was exported from

Batches = list[tuple[np.ndarray, np.ndarray]]


def torch_module() -> Any:
    import torch

    torch.set_num_threads(THREADS)
    return torch


def waited_for(call: Call, device: str) -> Call:
    """A GPU queues its work, so a call that reads nothing back must wait for it."""
    import secant as sc

    return call if device == "cpu" else lambda: (call(), sc.synchronize(device))[0]


# Eager ops: `function(namespace, *arrays)`


def eager_in_secant(function: Callable[..., Any], arrays: list[np.ndarray], device: str) -> Call:
    import secant as sc

    tensors = [sc.asarray(array, device=device) for array in arrays]
    return waited_for(lambda: {"y": function(sc, *tensors)}, device)


def eager_in_numpy(function: Callable[..., Any], arrays: list[np.ndarray]) -> Call:
    return lambda: {"y": function(np, *arrays)}


def eager_in_torch(function: Callable[..., Any], arrays: list[np.ndarray]) -> Call:
    torch = torch_module()
    tensors = [torch.tensor(array) for array in arrays]
    return lambda: {"y": function(torch, *tensors)}


def eager_in_jax(function: Callable[..., Any], arrays: list[np.ndarray]) -> Call:
    import jax.numpy as jnp

    tensors = [jnp.asarray(array) for array in arrays]
    return lambda: {"y": function(jnp, *tensors).block_until_ready()}


def tan(xp: Any, x: Any) -> Any:
    return xp.tan(x)


def exp(xp: Any, x: Any) -> Any:
    return xp.exp(x)


def matmul(_: Any, x: Any, y: Any) -> Any:
    return x @ y


def thousand_adds(_: Any, x: Any, y: Any) -> Any:
    for _ in range(1000):
        x = x + y
    return x


# The value and gradient of a chain of elementwise ops


def chain(xp: Any, rsqrt: Any, x: Any) -> Any:
    return xp.sum(xp.tan(x) * rsqrt(1 + x * x) + xp.reciprocal(xp.sqrt(2 + x)))


def chain_in_secant(array: np.ndarray, device: str) -> Call:
    import secant as sc

    function, x = sc.jit(sc.value_and_grad(partial(chain, sc, sc.rsqrt))), sc.asarray(array, device=device)
    return waited_for(lambda: dict(zip(("value", "gradient"), function(x))), device)


def chain_in_torch(array: np.ndarray, compiled: bool) -> Call:
    torch = torch_module()
    x = torch.tensor(array, requires_grad=True)

    def function(x: Any) -> Any:
        return chain(torch, torch.rsqrt, x)

    run = torch.compile(function) if compiled else function

    def call() -> Any:
        value = run(x)
        return {"value": value.detach(), "gradient": torch.autograd.grad(value, x)[0]}

    return call


def chain_in_jax(array: np.ndarray) -> Call:
    import jax

    function, x = jax.jit(jax.value_and_grad(partial(chain, jax.numpy, jax.lax.rsqrt))), jax.numpy.asarray(array)
    return lambda: dict(zip(("value", "gradient"), jax.block_until_ready(function(x))))


# Causal attention and its gradients. Only samples of them are read, so that no copy adds to the peak memory


def attention_operands(shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    return (np.random.default_rng(seed).standard_normal(shape, np.float32) for seed in range(3))


def samples_of(gradients: Any) -> dict[str, Any]:
    return {name: np.array(np.asarray(x)[..., ::97, :]) for name, x in zip(("query", "key", "value"), gradients)}


def attention_in_secant(shape: tuple[int, ...], device: str) -> Call:
    import secant as sc

    def loss(*operands: Any) -> Any:
        return sc.sum(sc.nn.scaled_dot_product_attention(*operands, is_causal=True) ** 2)

    gradients = sc.jit(sc.grad(loss, argnums=(0, 1, 2)))
    operands = [sc.asarray(x, device=device) for x in attention_operands(shape)]
    return lambda: samples_of(gradients(*operands))


def attention_in_torch(shape: tuple[int, ...]) -> Call:
    torch = torch_module()
    attend = partial(torch.nn.functional.scaled_dot_product_attention, is_causal=True)
    operands = [torch.from_numpy(x).requires_grad_() for x in attention_operands(shape)]
    return lambda: samples_of(torch.autograd.grad(torch.sum(attend(*operands) ** 2), operands))


# Model files: they take NumPy arrays, and their results are read as NumPy arrays, inside the timing


def model_in_secant(path: Path, inputs: Arrays, device: str, **options: Any) -> Call:
    import secant as sc

    model = sc.load(path, device=device, **options)
    return lambda: {name: np.asarray(output) for name, output in model(inputs).items()}


def model_in_onnx_runtime(path: Path, inputs: Arrays, saturates: bool = True) -> Call:
    """Without VNNI its fastest int8 kernels saturate, which ruins the result of some models."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.add_session_config_entry("session.x64quantprecision", "0" if saturates else "1")
    session = onnxruntime.InferenceSession(path, options)
    names = [output.name for output in session.get_outputs()]
    return lambda: dict(zip(names, session.run(None, inputs)))


def model_in_litert(path: Path, inputs: Arrays, threads: int, signature: str | None, member: str | None) -> Call:
    """With XNNPACK, and through the tensors' indices, which is faster than a signature's runner."""
    from ai_edge_litert.interpreter import Interpreter

    content = zipfile.ZipFile(path).read(member) if member else path.read_bytes()
    interpreter = Interpreter(model_content=content, num_threads=threads)
    interpreter.allocate_tensors()
    ends = [{x["name"]: x for x in own} for own in (interpreter.get_input_details(), interpreter.get_output_details())]
    if signatures := list(interpreter.get_signature_list()):
        runner = interpreter.get_signature_runner(signature)
        if signature not in (None, signatures[0]):  # only the runner reaches another subgraph
            return lambda: runner(**inputs)
        ends = [runner.get_input_details(), runner.get_output_details()]
        del runner  # while it lives, the interpreter refuses to run
    given = [(ends[0][name]["index"], array) for name, array in inputs.items()]
    wanted = {name: details["index"] for name, details in ends[1].items()}

    def call() -> Arrays:
        for index, array in given:
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return {name: interpreter.get_tensor(index) for name, index in wanted.items()}

    return call


def model_in_openvino(path: Path, inputs: Arrays) -> Call:
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": THREADS, "PERFORMANCE_HINT": "LATENCY"}
    model = openvino.Core().compile_model(path, "CPU", settings)

    def places(ports: list[Any]) -> dict[str, int]:
        """A port has many names, and those from a TensorFlow graph end in ":0"."""
        named = [(name, place) for place, port in enumerate(ports) for name in port.names]
        return {name.removesuffix(":0"): place for name, place in named} | dict(named)

    request, input_ports, output_ports = model.create_infer_request(), places(model.inputs), places(model.outputs)
    given = {input_ports[name]: array for name, array in inputs.items()}

    def call() -> Arrays:
        found = request.infer(given).to_tuple()
        return {name: found[place] for name, place in output_ports.items()}

    return call


# Training: a call is one AdamW step on the next batch, and reads its loss


def steps_in_secant(model: Any, loss: Callable[..., Any], batches: Batches, lr: float, device: str) -> Call:
    import secant as sc

    optimizer = sc.optim.AdamW(model, lr=lr)
    stream = itertools.cycle([[sc.asarray(array, device=device) for array in batch] for batch in batches])

    @sc.jit
    def step(x: Any, y: Any) -> Any:
        value, gradients = sc.value_and_grad(loss)(model, x, y)
        optimizer.step(gradients)
        return value

    return lambda: {"loss": float(step(*next(stream)))}


def steps_in_torch(model: Any, loss: Callable[..., Any], batches: Batches, lr: float, compiled: bool) -> Call:
    torch = torch_module()
    optimizer = torch.optim.AdamW(model.parameters(), lr=lr, fused=True)
    stream = itertools.cycle([[torch.tensor(array) for array in batch] for batch in batches])
    run = torch.compile(loss) if compiled else loss

    def call() -> Any:
        value = run(model, *next(stream))
        value.backward()
        optimizer.step()
        optimizer.zero_grad()
        return {"loss": value.item()}

    return call


def perceptron(nn: Any) -> Any:
    return nn.Sequential(nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10))


def first_weights(model: Any) -> Arrays:
    """The same for both libraries, whose layers have the same names."""
    generator, state = np.random.default_rng(0), model.state_dict()
    return {name: generator.uniform(-0.04, 0.04, state[name].shape).astype(np.float32) for name in sorted(state)}


def mlp_in_secant(batches: Batches, lr: float, device: str) -> Call:
    import secant as sc

    model = perceptron(sc.nn).to_device(device)
    model.load_state_dict(first_weights(model))
    return steps_in_secant(model, lambda model, x, y: sc.nn.cross_entropy(model(x), y), batches, lr, device)


def mlp_in_torch(batches: Batches, lr: float, compiled: bool) -> Call:
    torch = torch_module()
    model, cross_entropy = perceptron(torch.nn), torch.nn.functional.cross_entropy
    model.load_state_dict({name: torch.tensor(array) for name, array in first_weights(model).items()})
    return steps_in_torch(model, lambda model, x, y: cross_entropy(model(x), y), batches, lr, compiled)


GPT_WORDS, GPT_TOKENS, GPT_WIDTH, GPT_HEADS, GPT_LAYERS = 2048, 1024, 256, 4, 4


def small_gpt(nn: Any, functional: Any) -> Any:
    """The same code for both libraries. `functional` has the fused attention."""

    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.norm, self.qkv = nn.LayerNorm(GPT_WIDTH), nn.Linear(GPT_WIDTH, 3 * GPT_WIDTH)
            self.out = nn.Linear(GPT_WIDTH, GPT_WIDTH)
            widening, narrowing = nn.Linear(GPT_WIDTH, 4 * GPT_WIDTH), nn.Linear(4 * GPT_WIDTH, GPT_WIDTH)
            self.mlp = nn.Sequential(nn.LayerNorm(GPT_WIDTH), widening, nn.GELU(), narrowing)

        def forward(self, x: Any) -> Any:
            heads = self.qkv(self.norm(x)).reshape((*x.shape[:2], 3, GPT_HEADS, -1))
            q, k, v = (heads[:, :, part].swapaxes(1, 2) for part in range(3))
            attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.out(attended.swapaxes(1, 2).reshape(x.shape))
            return x + self.mlp(x)

    class Gpt(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.words, self.places = nn.Embedding(GPT_WORDS, GPT_WIDTH), nn.Embedding(GPT_TOKENS, GPT_WIDTH)
            blocks = (Block() for _ in range(GPT_LAYERS))
            self.layers = nn.Sequential(*blocks, nn.LayerNorm(GPT_WIDTH), nn.Linear(GPT_WIDTH, GPT_WORDS))

        def forward(self, ids: Any, following: Any) -> Any:
            logits = self.layers(self.words(ids) + self.places.weight)
            return functional.cross_entropy(logits.reshape((-1, GPT_WORDS)), following.reshape((-1,)))

    return Gpt()


def gpt_in_secant(batches: Batches, lr: float, device: str) -> Call:
    import secant as sc

    model = small_gpt(sc.nn, sc.nn).to_device(device)
    model.load_state_dict(first_weights(model))
    return steps_in_secant(model, lambda model, x, y: model(x, y), batches, lr, device)


def gpt_in_torch(batches: Batches, lr: float, compiled: bool) -> Call:
    torch = torch_module()
    model = small_gpt(torch.nn, torch.nn.functional)
    model.load_state_dict({name: torch.tensor(array) for name, array in first_weights(model).items()})
    return steps_in_torch(model, lambda model, x, y: model(x, y), batches, lr, compiled)


def lora_in_secant(repository: str, batches: Batches, lr: float, recomputes: bool, device: str) -> Call:
    import secant as sc

    model = sc.nn.lora(sc.load(f"hf://{repository}", device=device), rank=8, alpha=16)
    model.gradient_checkpointing = recomputes
    for name, weight in model.parameters().items():
        weight[...] = _first_factor(name, weight.shape)
    return steps_in_secant(model, lambda model, x, y: model.loss(input_ids=x, labels=y), batches, lr, device)


def lora_in_torch(repository: str, batches: Batches, lr: float, recomputes: bool) -> Call:
    import peft
    import transformers

    torch = torch_module()
    base = transformers.AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32, use_cache=False)
    if recomputes:
        base.gradient_checkpointing_enable()
    model = peft.get_peft_model(base, peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear")).train()
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            own = (
                name.removeprefix("base_model.model.").removesuffix(".default.weight").replace(".lora", ".weight.lora")
            )
            weight.data = torch.tensor(_first_factor(own, weight.shape))
    return steps_in_torch(model, lambda model, x, y: model(input_ids=x, labels=y).loss, batches, lr, compiled=False)


def _first_factor(name: str, shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(list(name.encode())).uniform(-0.02, 0.02, shape).astype(np.float32)


def sentences(xp: Any, ids: Any) -> dict[str, Any]:
    return {"input_ids": ids, "attention_mask": xp.ones_like(ids), "token_type_ids": xp.zeros_like(ids)}


def minilm_in_secant(path: Path, batches: Batches, lr: float, device: str) -> Call:
    import secant as sc

    def loss(model: Any, ids: Any, target: Any) -> Any:
        return sc.mean(sc.square(model(sentences(sc, ids))["last_hidden_state"] - target))

    return steps_in_secant(sc.load(path, device=device), loss, batches, lr, device)


def minilm_in_torch(batches: Batches, lr: float, compiled: bool) -> Call:
    import transformers

    torch = torch_module()
    model = transformers.BertModel.from_pretrained(MINILM, add_pooling_layer=False).eval()  # the file has no dropout

    def loss(model: Any, ids: Any, target: Any) -> Any:
        return torch.nn.functional.mse_loss(model(**sentences(torch, ids)).last_hidden_state, target)

    return steps_in_torch(model, loss, batches, lr, compiled)
