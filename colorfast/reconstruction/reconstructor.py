"""From measurements to images, with a generator bundle."""

import io
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from colorfast.arrays import Doubles, Floats, Pixels, to_picture, to_pixels
from colorfast.bundle.storage import Bundle, open_bundle
from colorfast.errors import InvalidInputError
from colorfast.models.runtime import OnnxRuntime, Runtime
from colorfast.reconstruction.cache import Cache
from colorfast.reconstruction.measurements import MAX_MAGNITUDE, as_vectors, is_one_vector
from colorfast.reconstruction.mixture import Mixture
from colorfast.reconstruction.operators import Operator, parse_operator
from colorfast.reconstruction.sensing import Sensing, decompose
from colorfast.reconstruction.solver import Plan, Solver
from colorfast.reconstruction.spec import ENCODER, GENERATOR, MIXTURE, REFINER, GeneratorSpec, Shape
from colorfast.reconstruction.stages import Graph
from colorfast.reconstruction.tensors import arrays_in

CACHE_BYTES = 64 * 2**20
CHUNK = 32
"""Vectors solved at once. More would gain no speed and would hold more memory."""
MAX_COEFFICIENT = 1e4
"""No image comes near this, and measurements beyond it must not overflow single precision."""
MISFIT_FLOOR = 1e-3
"""Added to each pixel's expected squared error, so that a speck in a corner that is always black is no misfit."""


@dataclass(frozen=True, eq=False)
class Reconstruction:
    pixels: Floats
    """Flat, in the order channels, height, width, from 0 to 1."""
    shape: Shape
    residual: float
    """The Euclidean distance between the given measurements and those of `pixels`."""
    stages: dict[str, float]
    """The residual after each stage: `guess`, `generator` and `refined`."""
    stage_pixels: dict[str, Floats]
    """The image after each stage."""
    misfit: float
    """The generator's squared residual, as a multiple of what the operator and the noise lead one to expect."""
    fits_prior: bool
    """False if the misfit is beyond that of nearly all the images that the bundle was made for."""

    def summary(self) -> dict[str, Any]:
        """Everything but the images, ready for JSON."""
        return {name: getattr(self, name) for name in ("shape", "residual", "stages", "misfit", "fits_prior")}

    def image(self) -> Pixels:
        """8-bit pixels `[channels, height, width]`."""
        return to_pixels(self.pixels).reshape(self.shape)

    def png(self) -> bytes:
        to_picture(self.image()).save(file := io.BytesIO(), "PNG")
        return file.getvalue()


@dataclass(frozen=True, eq=False)
class Prepared:
    """An operator and a noise level, with all the work that does not depend on the measurements done."""

    key: tuple[str, float]
    """The operator's id and the noise level. Vectors whose `Prepared` have one key can be solved together."""
    length: int
    """The number of measurements in a vector."""
    sensing: Sensing
    plan: Plan
    expected_residual: float
    """Of the generator's image."""

    @cached_property
    def nbytes(self) -> int:
        arrays = {id(array): array for part in (self.sensing, self.plan) for array in arrays_in(part)}
        return sum(array.nbytes for array in arrays.values())

    def check(self, measurements: ArrayLike) -> Doubles:
        """One vector or many as `[count, length]`, or an error that says what is wrong with them."""
        return as_vectors(measurements, self.length)

    def coefficients(self, measurements: Doubles) -> Floats:
        return self.sensing.coefficients(measurements).clip(-MAX_COEFFICIENT, MAX_COEFFICIENT).astype(np.float32)


class Reconstructor:
    """Safe to share between threads. `source` is a bundle, its folder, or the name of a built-in one."""

    def __init__(
        self, source: str | Path | Bundle = "mnist", runtime: Runtime | None = None, cache_bytes: int = CACHE_BYTES
    ) -> None:
        self.bundle = source if isinstance(source, Bundle) else open_bundle(source, "generator")
        spec = self.bundle.spec(GeneratorSpec)
        self.shape = spec.shape
        # The graphs are too small to gain from a second thread, and each would keep a pool of its own.
        runtime = runtime or OnnxRuntime(threads=1)
        graphs = (_on_host(runtime, self.bundle.file(name)) for name in (ENCODER, GENERATOR, REFINER))
        self.solver = Solver(spec, Mixture.load(self.bundle.file(MIXTURE)), *graphs)
        self.cache: Cache[Prepared] = Cache(cache_bytes)

    def reconstruct(
        self, measurements: ArrayLike, operator: Operator | Mapping[str, Any], noise: float = 0.0
    ) -> Reconstruction | list[Reconstruction]:
        """One answer for one vector, and a list for a list of vectors.

        `noise` is the standard deviation of each measurement's error, in the measurements' units.
        """
        prepared = self.prepare(operator, noise)
        answers = self.solve(prepared, prepared.check(measurements))
        return answers[0] if is_one_vector(measurements, len(answers)) else answers

    def prepare(self, operator: Operator | Mapping[str, Any], noise: float = 0.0) -> Prepared:
        """Checks the operator, and does or recalls the work that depends on it."""
        parsed = parse_operator(operator)
        parsed.check(self.shape)
        if not isinstance(noise, int | float | np.number) or not 0 <= noise <= MAX_MAGNITUDE:
            raise InvalidInputError(f"the noise is a standard deviation: finite and 0 or more, not {noise!r}")
        return self.cache.get((parsed.id, float(noise)), lambda: self._prepare(parsed, float(noise)))

    def recall(self, operator: Operator, noise: float = 0.0) -> Prepared | None:
        """What `prepare` would give, if that needs no work."""
        return self.cache.find((operator.id, float(noise)))

    def _prepare(self, operator: Operator, noise: float) -> Prepared:
        sensing = decompose(operator, self.shape, noise)
        plan = self.solver.plan(sensing.basis, sensing.variance.astype(np.float32))
        expected = sensing.energy(self.solver.mixture.shared, MISFIT_FLOOR) + operator.length * noise**2
        return Prepared((operator.id, noise), operator.length, sensing, plan, math.sqrt(expected))

    def solve(self, prepared: Prepared, measurements: Doubles) -> list[Reconstruction]:
        """`measurements` are rows that `prepared.check` gave. No answer depends on the other rows."""
        chunks = (measurements[start : start + CHUNK] for start in range(0, len(measurements), CHUNK))
        return [answer for chunk in chunks for answer in self._solve(prepared, chunk)]

    def _solve(self, prepared: Prepared, measurements: Doubles) -> list[Reconstruction]:
        images = self.solver.stages(prepared.plan, prepared.coefficients(measurements))
        measured = prepared.sensing.measure(np.concatenate(list(images.values())))
        residuals = np.linalg.norm(measured.reshape(len(images), *measurements.shape) - measurements, axis=-1)
        answers = []
        for row, column in enumerate(residuals.T.tolist()):
            pixels = {stage: batch[row] for stage, batch in images.items()}
            stages = dict(zip(images, column, strict=True))
            misfit = (stages["generator"] / prepared.expected_residual) ** 2
            fits = misfit <= self.solver.spec.misfit_limit
            answers.append(
                Reconstruction(pixels["refined"], self.shape, stages["refined"], stages, pixels, misfit, fits)
            )
        return answers


def _on_host(runtime: Runtime, path: Path) -> Graph:
    program = runtime.load(path)
    return lambda *arrays: [runtime.numpy(tensor) for tensor in program(*arrays)]
