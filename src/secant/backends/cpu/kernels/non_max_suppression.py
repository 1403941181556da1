"""Greedy non-maximum suppression, with a task for each image.

    put the boxes that score enough on a heap, the best and then the earliest on top
    while the heap has boxes and the result has room:
        take the top, and keep it unless it overlaps too much with one that was kept

So most boxes are never compared. The arithmetic is the reference kernel's, in float64.
"""

from typing import NamedTuple

from secant.backends.cpu.kernels.access import Dense
from secant.backends.cpu.kernels.loops import converted
from secant.backends.cpu.runtime.interrupts import leave_if_interrupted
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable
from secant.backends.llvm.scalar_renderer import apply
from secant.base.dtypes import bool_, float64

MANY_BOXES = 256


class Suppression(NamedTuple):
    boxes: Dense  # (images, size, 4)
    scores: Dense  # (images, size)
    heaps: Dense  # the same shape
    indices: Dense  # (images, count)
    decays: Dense
    size: Index
    count: Index
    iou_threshold: float
    score_threshold: float


class _Heap:
    def __init__(self, fn: Function, items: Pointer, scores: Pointer) -> None:
        self.fn, self.items, self.scores, self.length = fn, items, scores, Variable(fn.index(0))

    def append(self, index: Reg) -> None:
        self.items[self.length.value] = index
        self.length.value += 1

    def arrange(self) -> None:
        parents = self.length.value // 2
        with self.fn.loop(0, parents) as number:
            self._sink(parents - 1 - number)

    def pop(self) -> Reg:
        top = self.items[0]
        self.length.value -= 1
        self.items[0] = self.items[self.length.value]
        self._sink(self.fn.index(0))
        return top

    def _precedes(self, first: Reg, second: Reg) -> Reg:
        ours, theirs = self.scores[first], self.scores[second]
        return (ours > theirs) | (ours.equals(theirs) & (first < second))

    def _sink(self, start: Reg) -> None:
        fn, items, length, place = self.fn, self.items, self.length.value, Variable(start)
        with fn.repeat_while(lambda: 2 * place.value + 1 < length):
            parent = place.value
            left, right = 2 * parent + 1, fn.min(2 * parent + 2, length - 1)
            child = fn.select(self._precedes(items[right], items[left]), right, left)
            sinks = self._precedes(items[child], items[parent])
            with fn.when(sinks):
                items[parent], items[child] = items[child], items[parent]
            place.value = fn.select(sinks, child, length)


def _spans(boxes: Pointer, index: Reg) -> list[tuple[Reg, Reg]]:
    """A box's low and high end along each axis."""
    ends = [[converted(boxes[4 * index + corner + axis], float64) for corner in (0, 2)] for axis in (0, 1)]
    return [(apply("minimum", pair), apply("maximum", pair)) for pair in ends]


def _overlap(fn: Function, first: list[tuple[Reg, Reg]], second: list[tuple[Reg, Reg]]) -> Reg:
    height, width = (apply("minimum", [a[1], b[1]]) - apply("maximum", [a[0], b[0]]) for a, b in zip(first, second))
    areas = [(box[0][1] - box[0][0]) * (box[1][1] - box[1][0]) for box in (first, second)]
    shared = height * width
    return fn.select((height > 0) & (shared > 0), shared / (areas[0] + areas[1] - shared), 0)


def suppression_kernel(fn: Function, job: Suppression, image: Reg) -> None:
    boxes, scores = job.boxes.start + image * job.size * 4, job.scores.start + image * job.size
    indices, decays = job.indices.start + image * job.count, job.decays.start + image * job.count
    heap, kept = _Heap(fn, job.heaps.start + image * job.size, scores), Variable(fn.index(0))
    with fn.loop(0, job.size) as index, fn.when(converted(scores[index], float64) > job.score_threshold):
        heap.append(index)
    heap.arrange()
    with fn.repeat_while(lambda: (heap.length.value > 0) & (kept.value < job.count)):
        leave_if_interrupted(fn, kept.value >= MANY_BOXES)
        best = heap.pop()
        box, unmet, is_clear = _spans(boxes, best), Variable(kept.value), Variable(fn.constant(True, bool_))
        with fn.repeat_while(lambda: is_clear.value & (unmet.value > 0)):
            unmet.value -= 1
            is_clear.value = _overlap(fn, box, _spans(boxes, indices[unmet.value])) < job.iou_threshold
        with fn.when(is_clear.value):
            indices[kept.value], decays[kept.value] = best, 1
            kept.value += 1
    with fn.loop(kept.value, job.count) as slot:
        indices[slot], decays[slot] = -1, 0
