"""Fit the mixture of Gaussians that gives a reconstruction its first guess."""

import torch
from torch import Tensor

from colorfast.reconstruction.mixture import VARIANCE_FLOOR, Mixture

MAX_PARTS = 64
IMAGES_A_PART = 500
RANK = 24
MEANS_ROUNDS = 10
SUBSPACE_ROUNDS = 6


@torch.no_grad()
def fit_mixture(images: Tensor, seed: int) -> Mixture:
    """k-means, then hard EM of probabilistic PCA, on `[count, pixels]`. The result holds NumPy arrays.

    The shared covariance is that of what remains. Fitting it jointly would raise the likelihood, by spending the
    factors on pixels that hardly ever vary, but the aim here is a low squared error.
    """
    torch.manual_seed(seed)
    count, pixels = images.shape
    rank = min(RANK, max(count // 8, 1), max(pixels // 4, 1))
    means = images[torch.randperm(count)[: min(max(count // IMAGES_A_PART, 1), MAX_PARTS)]]
    for _ in range(MEANS_ROUNDS):
        groups = _groups(images, torch.cdist(images, means).argmin(1))
        means = torch.stack([group.mean(0) for group in groups])
    for _ in range(SUBSPACE_ROUNDS):
        parts = [_MixturePart(group, rank) for group in groups]
        floor = torch.stack([part.remainder.square().sum() for part in parts]).sum() / images.numel() + VARIANCE_FLOOR
        groups = _groups(images, torch.stack([part.cost(images, floor) for part in parts]).argmin(0))
    parts = [_MixturePart(group, rank) for group in groups]
    remainders = torch.cat([part.remainder for part in parts]).double()
    shared = remainders.T @ remainders / count
    # With few images most directions were never seen, and would otherwise count as impossible.
    shared.diagonal().add_(VARIANCE_FLOOR + shared.diagonal().mean() * (pixels / (pixels + count)) ** 4)
    arrays = (
        torch.tensor([len(group) / count for group in groups]).log(),
        torch.stack([part.mean for part in parts]),
        torch.stack([part.variances.sqrt()[:, None] * part.axes for part in parts]),
        shared,
    )
    return Mixture(*(array.cpu().numpy() for array in arrays))


def _groups(images: Tensor, membership: Tensor) -> tuple[Tensor, ...]:
    """A part that lost all its images is gone."""
    return torch.split(images[membership.argsort(stable=True)], membership.unique(return_counts=True)[1].tolist())


class _MixturePart:
    def __init__(self, images: Tensor, rank: int) -> None:
        self.mean = images.mean(0)
        centred = images - self.mean
        # Rows of zeros change no axis, and keep the rank within reach of a part with few images.
        padded = torch.cat([centred, centred.new_zeros(rank, centred.shape[1])])
        _, spreads, axes = torch.svd_lowrank(padded, min(rank + 8, *padded.shape), niter=3)
        self.axes, self.variances = axes.T[:rank], spreads[:rank].square() / len(images)
        self.remainder = centred - centred @ self.axes.T @ self.axes

    def cost(self, images: Tensor, floor: Tensor) -> Tensor:
        """Twice the negative log-likelihood of each image, up to a constant, if `floor` is the noise's variance."""
        distance = (images @ (-2 * self.mean)) + self.mean.square().sum()
        loadings = images @ self.axes.T - self.axes @ self.mean
        explained = loadings.square() @ (self.variances / (self.variances + floor))
        return (distance - explained) / floor + (self.variances + floor).log().sum()
