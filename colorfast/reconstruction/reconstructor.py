"""From measurements to images, with a generator bundle."""

import io
import math
from collections.abc import Mapping, Sequence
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
from colorfast.reconstruction.grid_solver import GridSolver
from colorfast.reconstruction.measurements import MAX_MAGNITUDE, as_vectors, is_one_vector
from colorfast.reconstruction.mixture import Mixture
from colorfast.reconstruction.operators import Gaussian, Matrix, Operator, parse_operator
from colorfast.reconstruction.sensing import Sensing, decompose
from colorfast.reconstruction.solver import Solver
from colorfast.reconstruction.spec import (
    ENCODER,
    GENERATOR,
    MIXTURE,
    REFINER,
    GeneratorSpec,
    GridSpec,
    Shape,
    parse_shape,
)
from colorfast.reconstruction.stages import Graph
from colorfast.reconstruction.tensors import arrays_in

CACHE_BYTES = 64 * 2**20
CHUNK = 32
"""Vectors solved at once. More would gain no speed and would hold more memory."""
CHUNK_VALUES = 2**18
"""And fewer, if their images would have more values than this."""
MAX_COEFFICIENT = 1e4
"""No image comes near this, and measurements beyond it must not overflow single precision."""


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
    """An operator, a shape and a noise level, with all the work that does not depend on the measurements done."""

    operator: Operator
    shape: Shape
    sensing: Sensing
    plan: Any
    """The solver's own."""
    expected_residual: float
    """Of the generator's image."""

    @property
    def length(self) -> int:
        """The number of measurements in a vector."""
        return self.operator.length_for(self.shape)

    @property
    def chunk(self) -> int:
        """How many vectors are solved at once."""
        return max(min(CHUNK, CHUNK_VALUES // math.prod(self.shape)), 1)

    @cached_property
    def nbytes(self) -> int:
        parts = self.sensing, self.plan, *vars(self.operator).values()
        return sum({id(array): array.nbytes for array in arrays_in(parts)}.values())

    def check(self, measurements: ArrayLike) -> Doubles:
        """One vector or many as `[count, length]`, or an error that says what is wrong with them."""
        return as_vectors(measurements, self.length)

    def coefficients(self, measurements: Doubles) -> Floats:
        return self.sensing.coefficients(measurements).clip(-MAX_COEFFICIENT, MAX_COEFFICIENT).astype(np.float32)

    def least_squares(self, coefficients: Floats) -> Floats:
        """The smallest images that explain the measurements best, clipped to 0 to 1."""
        images: Floats = self.sensing.basis.synthesise(coefficients).clip(0, 1)
        return images


class Reconstructor:
    """Safe to share between threads. `source` is a bundle, its folder, or the name of a built-in one.

    Unless a `runtime` is given, a bundle for any size runs on `threads` threads, by default one for each core.
    """

    def __init__(
        self,
        source: str | Path | Bundle = "mnist",
        runtime: Runtime | None = None,
        cache_bytes: int = CACHE_BYTES,
        threads: int | None = None,
    ) -> None:
        self.bundle = bundle = source if isinstance(source, Bundle) else open_bundle(source, "generator")
        any_size = "any_size" in bundle.manifest.spec
        # The graphs for one size are too small to gain from a second thread, and each would keep a pool of its own.
        runtime = runtime or OnnxRuntime(threads if any_size else 1, spin=False)
        graphs = (_on_host(runtime, bundle.file(name)) for name in (ENCODER, GENERATOR, REFINER))
        self.solver: Solver | GridSolver = (
            GridSolver(bundle.spec(GridSpec), *graphs)
            if any_size
            else Solver(bundle.spec(GeneratorSpec), Mixture.load(bundle.file(MIXTURE)), *graphs)
        )
        self.cache: Cache[Prepared] = Cache(cache_bytes)

    @property
    def shape(self) -> Shape | tuple[()]:
        """Of the bundle's images. It is empty if they may have any size."""
        return self.solver.spec.shape if isinstance(self.solver, Solver) else ()

    def shape_for(self, asked: Sequence[int] | str | None = None) -> Shape:
        """The shape of the answers, or an error if this bundle cannot give what is asked."""
        if asked is None:
            if not self.shape:
                raise InvalidInputError(
                    f"{self.bundle.name} takes any size, so give the shape: channels, height, width"
                )
            return self.shape
        if (shape := parse_shape(asked)) != (self.shape or shape):
            raise InvalidInputError(
                f"{self.bundle.name} makes images of shape {list(self.shape)} alone; the model photo takes any size"
            )
        return shape

    def reconstruct(
        self,
        measurements: ArrayLike,
        operator: Operator | Mapping[str, Any],
        noise: float = 0.0,
        shape: Sequence[int] | None = None,
    ) -> Reconstruction | list[Reconstruction]:
        """One answer for one vector, and a list for a list of vectors.

        `noise` is the standard deviation of each measurement's error, in the measurements' units.
        """
        prepared = self.prepare(operator, noise, shape)
        answers = self.solve(prepared, prepared.check(measurements))
        return answers[0] if is_one_vector(measurements, len(answers)) else answers

    def prepare(
        self, operator: Operator | Mapping[str, Any], noise: float = 0.0, shape: Sequence[int] | str | None = None
    ) -> Prepared:
        """Checks the operator, and does or recalls the work that depends on it."""
        parsed, size = parse_operator(operator), self.shape_for(shape)
        parsed.check(size)
        if not isinstance(noise, int | float | np.number) or not 0 <= noise <= MAX_MAGNITUDE:
            raise InvalidInputError(f"the noise is a standard deviation: finite and 0 or more, not {noise!r}")
        return self.cache.get((parsed.id, float(noise), size), lambda: self._prepare(parsed, float(noise), size))

    def recall(self, operator: Operator, noise: float = 0.0, shape: Sequence[int] | None = None) -> Prepared | None:
        """What `prepare` would give, if that needs no work."""
        return self.cache.find((operator.id, float(noise), self.shape_for(shape)))

    def _prepare(self, operator: Operator, noise: float, shape: Shape) -> Prepared:
        if isinstance(operator, Gaussian):  # Drawn once, and not for each residual.
            operator = Matrix.model_construct(rows=operator.matrix(shape))
        sensing = decompose(operator, shape, noise)
        plan = self.solver.plan(sensing.basis, sensing.variance.astype(np.float32), shape)
        expected = self.solver.expected_energy(operator.forward, shape) + operator.length_for(shape) * noise**2
        return Prepared(operator, shape, sensing, plan, math.sqrt(expected))

    def solve(self, prepared: Prepared, measurements: Doubles) -> list[Reconstruction]:
        """`measurements` are rows that `prepared.check` gave. No answer depends on the other rows."""
        chunks = (measurements[start : start + prepared.chunk] for start in range(0, len(measurements), prepared.chunk))
        return [answer for chunk in chunks for answer in self._solve(prepared, chunk)]

    def _solve(self, prepared: Prepared, measurements: Doubles) -> list[Reconstruction]:
        left_out = self.solver.spec.left_out.get(prepared.operator.family, ())
        coefficients = prepared.coefficients(measurements)
        images = self.solver.stages(prepared.plan, coefficients, left_out)
        if "guess" in left_out:
            images["refined"] = prepared.least_squares(coefficients)
        pictures = (batch.reshape(-1, *prepared.shape).astype(np.float64) for batch in images.values())
        residuals = np.array([np.linalg.norm(prepared.operator.forward(x) - measurements, axis=1) for x in pictures])
        answers = []
        for row, column in enumerate(residuals.T.tolist()):
            pixels = {stage: batch[row] for stage, batch in images.items()}
            stages = dict(zip(images, column, strict=True))
            misfit = (stages["generator"] / prepared.expected_residual) ** 2
            fits = misfit <= self.solver.spec.misfit_limit
            answers.append(
                Reconstruction(pixels["refined"], prepared.shape, stages["refined"], stages, pixels, misfit, fits)
            )
        return answers


def _on_host(runtime: Runtime, path: Path) -> Graph:
    program = runtime.load(path)
    return lambda *arrays: [runtime.numpy(tensor) for tensor in program(*arrays)]
