"""Running a convolutional graph on a large plane a strip at a time, which bounds its memory and changes nothing."""

import itertools
from collections.abc import Sequence

from colorfast.reconstruction.stages import Graph
from colorfast.reconstruction.tensors import Array, library_of

STRIP_PIXELS = 2**19
REACH = 24
"""No output of a graph depends on a pixel that is further away. Strips start at multiples of it, as do the strides."""


def in_strips(graph: Graph, *maps: Array, cell: int = 1, margin: int = 0) -> Sequence[Array]:
    """`maps` and the results are `[planes, channels, rows, columns]`, each at a resolution of its own.

    A value of the first map stands for `cell` pixels a side, and that map has a `margin` all round.
    """
    planes, height, width = len(maps[0]), *(cell * (side - 2 * margin) for side in maps[0].shape[2:])
    if planes * height * width <= STRIP_PIXELS:
        return graph(*maps)
    step, results = REACH * max(STRIP_PIXELS // (width * REACH), 1), list[Array]()
    for plane, top in itertools.product(range(planes), range(0, height, step)):
        bottom = min(top + step, height)
        low, high = max(top - REACH, 0), min(bottom + REACH, height)
        strips = []
        for each, extra in zip(maps, [2 * margin] + [0] * len(maps), strict=False):
            scale = height // (each.shape[2] - extra)
            strips.append(each[plane : plane + 1, :, low // scale : high // scale + extra])
        for number, part in enumerate(graph(*strips)):
            scale = (high - low) // part.shape[2]
            if number == len(results):
                shape = planes, part.shape[1], height // scale, part.shape[3]
                results.append(library_of(part).zeros(shape, dtype=part.dtype, device=part.device))
            kept = part[0, :, (top - low) // scale : (bottom - low) // scale]
            results[number][plane, :, top // scale : bottom // scale] = kept
    return results
