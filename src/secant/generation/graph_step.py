"""The Step of a Model, which is a graph. Its presents are fed back as its pasts, which the CPU extends in place."""

from collections.abc import Sequence

import numpy as np

from secant.base.errors import UnsupportedError
from secant.generation.kv_cache import KvCache, Layout
from secant.generation.step import CHUNK, LengthScaling, Step
from secant.interop.graph.decoders import IDS, LOGITS, MASK, POSITIONS
from secant.interop.model.model import Model
from secant.interop.runtime.interpreter import Runner
from secant.nn.module import Module
from secant.tensor import Tensor

MOST_SINGLE_TOKENS = 4  # of a prompt, where they must be passed one at a time. More are quicker from an empty cache


class GraphStep(Step):
    def __init__(self, lm: Model) -> None:
        self._graph = graph = lm._specializations.plain_graph()
        super().__init__([weight for part in graph.all_graphs() for weight in part.weights.values()])
        if graph.dialect.decoder is None:
            raise UnsupportedError(f"{graph.file} is a {graph.dialect.title} model, which cannot generate text.")
        self._decoder = decoder = graph.dialect.decoder.graphs(graph)
        self._later = Runner(decoder.later, lm.device)
        self._first = self._later if decoder.first is decoder.later else Runner(decoder.first, lm.device)
        self.layout = Layout(list(decoder.pasts.values()), lm.device, decoder.padding, decoder.batch_axis)
        self.vocabulary, self.context = decoder.vocabulary, decoder.context
        self.scaling = LengthScaling(decoder.short_length, recomputes=True) if decoder.short_length else LengthScaling()
        if not decoder.pasts:
            self._require_causal(Runner(graph.between((), [LOGITS]), lm.device))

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

    def is_current(self, lm: Module) -> bool:
        return isinstance(lm, Model) and lm._specializations.plain_graph() is self._graph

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
        graph, column, width = runner.graph, np.array(starts)[:, None], ids.shape[1]
        mask = np.arange(max(starts) + width) < column + width
        numbers = {IDS: ids, MASK: mask[:, ::-1] if self.layout.padding == "left" else mask}
        numbers[POSITIONS] = column + np.arange(width)
        inputs = {
            name: x.astype(graph.declared[name].dtype, "C") for name, x in numbers.items() if name in graph.inputs
        }
        return runner(*map((inputs | dict(zip(self._decoder.pasts, pasts))).__getitem__, graph.inputs))
