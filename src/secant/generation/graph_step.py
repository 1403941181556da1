"""The Steps of a Model, whose graph takes each layer's past and returns its present."""

from collections.abc import Mapping, Sequence

import numpy as np

from secant import ops
from secant.base.errors import UnsupportedError
from secant.generation.kv_cache import KvCache, Layout
from secant.generation.step import CHUNK, LengthScaling, Step
from secant.generation.traced_step import StepFunction, TracedStep
from secant.interop.graph.decoders import IDS, LOGITS, MASK, POSITIONS, DecoderGraphs
from secant.interop.graph.source import SourceGraph
from secant.interop.model.model import Model
from secant.interop.runtime.interpreter import Runner
from secant.interop.runtime.trace_cache import StoredTraces
from secant.nn.module import Module
from secant.tensor import Tensor

MOST_SINGLE_TOKENS = 4  # of a prompt, where they must be passed one at a time. More are quicker from an empty cache


def graph_step(lm: Model) -> Step:
    graph = lm._specializations.plain_graph()
    if graph.dialect.decoder is None:
        raise UnsupportedError(f"{graph.file} is a {graph.dialect.title} model, which cannot generate text.")
    decoder = graph.dialect.decoder.graphs(graph)
    return (SharedBufferStep if decoder.shares_buffer else FeedbackStep)(graph, decoder, lm.device)


class GraphStep(Step):
    def _describe(self, graph: SourceGraph, decoder: DecoderGraphs, device: str) -> None:
        self._graph, self._decoder = graph, decoder
        self.layout = Layout(list(decoder.pasts.values()), device, decoder.padding, decoder.batch_axis)
        self.vocabulary, self.context = decoder.vocabulary, decoder.context
        self.scaling = LengthScaling(decoder.short_length, recomputes=True) if decoder.short_length else LengthScaling()

    def is_current(self, lm: Module) -> bool:
        return isinstance(lm, Model) and lm._specializations.plain_graph() is self._graph

    def _outputs(
        self, runner: Runner, integers: Mapping[str, np.ndarray | Tensor], pasts: Sequence[Tensor]
    ) -> list[Tensor]:
        graph = runner.graph
        inputs = {name: x.astype(graph.declared[name].dtype) for name, x in integers.items() if name in graph.inputs}
        return runner(*map((inputs | dict(zip(self._decoder.pasts, pasts))).__getitem__, graph.inputs))


class SharedBufferStep(GraphStep, TracedStep):
    """For a graph whose pasts may have room to spare, so that each present can take the place of its past."""

    def __init__(self, graph: SourceGraph, decoder: DecoderGraphs, device: str) -> None:
        fingerprint, weights = StoredTraces(decoder.later, device).identity()
        super().__init__(weights, fingerprint)
        self._describe(graph, decoder, device)

    def _function(self) -> StepFunction:
        runner, device = Runner(self._decoder.later, self.layout.device), self.layout.device

        def step(ids: Tensor, starts: Tensor, lengths: Tensor, cache: Sequence[Tensor]) -> Tensor:
            mask = ops.arange(cache[0].shape[2], device=device) < starts[:, None] + ids.shape[1]
            positions = starts[:, None] + ops.arange(ids.shape[1], device=device)
            logits, *presents = self._outputs(runner, {IDS: ids, MASK: mask, POSITIONS: positions}, cache)
            for past, present in zip(cache, presents):
                past.value = present.value
            return logits[:, -1]

        return step


class FeedbackStep(GraphStep):
    """For any other. Its presents are fed back as its pasts, which the CPU then extends in place."""

    def __init__(self, graph: SourceGraph, decoder: DecoderGraphs, device: str) -> None:
        super().__init__([weight for part in graph.all_graphs() for weight in part.weights.values()])
        self._describe(graph, decoder, device)
        self._later = Runner(decoder.later, device)
        self._first = self._later if decoder.first is decoder.later else Runner(decoder.first, device)
        if not decoder.pasts:
            self._require_causal(Runner(graph.between((), [LOGITS]), device))

    def _require_causal(self, runner: Runner) -> None:
        """With no cache, an encoder such as BERT has a decoder's inputs and outputs. Only its behaviour differs."""
        rows = 1 if runner.graph.declared[IDS].shape[:1] == (1,) else 2  # type: ignore[index]
        prompts = np.array([[1, 1, 0], [1, 1, 1]]).reshape(-1, rows, 3)
        logits = np.concatenate([self._call(runner, ids, [0] * rows, [])[0] for ids in prompts]).astype(np.float32)
        if logits.ndim == 3:
            before, after = (np.abs(logits[0, part] - logits[1, part]).max() for part in (slice(2), 2))
        if logits.ndim != 3 or before > 1e-3 * after:
            raise UnsupportedError(
                f"{self._graph.file} is no decoder that can generate text: its logits for a token depend on the tokens "
                "after it, as an encoder's do."
            )

    def capacity_for(self, length: int) -> int:
        return length

    def rewind(self, cache: KvCache, kept: int, length: int) -> None:
        takes_whole_prompts = self._first is not self._later and length - kept > MOST_SINGLE_TOKENS
        kept = 0 if takes_whole_prompts else kept
        if kept < cache.lengths[0]:
            cache.rebuild([0], kept)

    def chunk(self, start: int, length: int) -> int:
        if not self._decoder.pasts or (start == 0 and self._first is not self._later):
            return length
        if self._decoder.one_at_a_time:
            return 1
        # The graph picks its rotary frequencies by the length so far, which must be on the whole prompt's side.
        return max(CHUNK, int(self.scaling.short_length) + 1 - start) if self.scaling.regime(length) else CHUNK

    def run(self, ids: np.ndarray, cache: KvCache, lengths: Sequence[int]) -> np.ndarray:
        starts = cache.lengths
        if not cache.tensors:
            ids, starts = np.array([cache.tokens[0] + ids[0].tolist()]), [0]
        logits, *cache.tensors = self._call(self._later if starts[0] else self._first, ids, starts, cache.tensors)
        return np.asarray(logits)[:, -1]

    def _call(self, runner: Runner, ids: np.ndarray, starts: Sequence[int], pasts: Sequence[Tensor]) -> list[Tensor]:
        column, width = np.array(starts)[:, None], ids.shape[1]
        mask = np.arange(max(starts) + width) < column + width
        mask = mask[:, ::-1] if self.layout.padding == "left" else mask
        return self._outputs(runner, {IDS: ids, MASK: mask, POSITIONS: column + np.arange(width)}, pasts)
