"""The first guess: the mean image given the measurements, under a mixture of Gaussians, in closed form."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from colorfast.reconstruction.bases import Basis
from colorfast.reconstruction.tensors import Array, library_of

VARIANCE_FLOOR = 1e-5
"""Keeps the covariance invertible in pixels that never varied in training."""


@dataclass(frozen=True)
class Mixture:
    """Part k has the covariance `factors[k].T @ factors[k] + shared`."""

    log_weights: Array
    """`[parts]`"""
    means: Array
    """`[parts, pixels]`"""
    factors: Array
    """`[parts, rank, pixels]`"""
    shared: Array
    """`[pixels, pixels]`: what the factors leave unexplained, which is mostly fine detail."""

    def save(self, path: Path) -> None:
        """In half precision. The covariance goes as its Cholesky factor, which rounding cannot make indefinite."""
        halves = {"means": self.means, "factors": self.factors, "root": np.linalg.cholesky(self.shared.astype(float))}
        np.savez_compressed(
            path, log_weights=self.log_weights, **{name: array.astype(np.float16) for name, array in halves.items()}
        )

    @classmethod
    def load(cls, path: Path) -> Mixture:
        with np.load(path, allow_pickle=False) as file:
            log_weights, means, factors, root = (
                file[name].astype(np.float32) for name in ("log_weights", "means", "factors", "root")
            )
        return cls(log_weights, means, factors, root @ root.T)

    def given(self, basis: Basis, variance: Array) -> Posterior:
        """All the work that depends on the operator and not on the measurements."""
        xp = library_of(variance)
        parts, rank, pixels = self.factors.shape
        cross = basis.analyse(self.shared).mT
        covariance = xp.asarray(basis.analyse(cross) + xp.diag(variance), dtype=xp.float64)
        whitener = xp.asarray(xp.linalg.inv(xp.linalg.cholesky(covariance)).mT, dtype=xp.float32)
        means = basis.analyse(self.means) @ whitener
        flat_factors = basis.analyse(self.factors.reshape(-1, pixels)) @ whitener
        factors = xp.asarray(flat_factors, dtype=xp.float64).reshape(parts, rank, -1)
        precision = factors @ factors.mT + xp.eye(rank, device=variance.device)
        return Posterior(
            whitener=whitener,
            means=means,
            factors=flat_factors,
            offsets=(flat_factors.reshape(parts, rank, -1) @ means[..., None])[..., 0],
            covariances=xp.asarray(xp.linalg.inv(precision), dtype=xp.float32),
            log_weights=self.log_weights - xp.asarray(xp.linalg.slogdet(precision)[1], dtype=xp.float32) / 2,
            gain=whitener.mT @ cross,
        )

    def guess(self, posterior: Posterior, basis: Basis, coefficients: Array) -> Array:
        """`[count, pixels]` from `[count, rank]`, not yet clipped."""
        xp = library_of(coefficients)
        parts, rank, pixels = self.factors.shape
        white = coefficients @ posterior.whitener
        pull = (white @ posterior.factors.mT).reshape(-1, parts, rank) - posterior.offsets
        loadings = (pull.swapaxes(0, 1) @ posterior.covariances).swapaxes(0, 1)
        # Log-likelihoods by the Woodbury identity, less the square of `white`, which all the parts share.
        distance = (posterior.means**2).sum(-1) - 2 * white @ posterior.means.mT - (pull * loadings).sum(-1)
        scores = posterior.log_weights - distance / 2
        # Without the floor most shares are subnormal numbers, which slow a product down many times over.
        shares = xp.exp((scores - xp.amax(scores, -1)[:, None]).clip(-40, 0))
        shares = shares / shares.sum(-1)[:, None]
        weighted = (shares[..., None] * loadings).reshape(-1, parts * rank)
        coarse = shares @ self.means + weighted @ self.factors.reshape(-1, pixels)
        return coarse + (white - basis.analyse(coarse) @ posterior.whitener) @ posterior.gain


@dataclass(frozen=True)
class Posterior:
    """A mixture as one operator sees it, in coordinates where the shared covariance plus the noise is the identity."""

    whitener: Array
    means: Array
    factors: Array
    offsets: Array
    covariances: Array
    """`[parts, rank, rank]`: of each part's loadings, given any measurements."""
    log_weights: Array
    gain: Array
    """From what the factors leave unexplained to the detail that explains it."""
