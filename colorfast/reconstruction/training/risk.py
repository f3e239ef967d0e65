"""DCSAT's adversarial risk, max ‖y − ΦG(z + Δz)‖² over ‖Δz‖ ≤ ε, and three ways to look for that Δz."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from colorfast.reconstruction.operators import random_mask
from colorfast.reconstruction.training.pgd import Shifts, l2_pgd

RADIUS_SHARE = 0.15
"""ε as a share of the mean norm of the standardised latents."""
PGD_STEPS = 20
PGD_STEP_LENGTH = 4
"""In radii. The loss is nearly convex in the shift, so long steps are best."""
RANDOM_QUERIES = 100
JACOBIAN_VALUES = 2**22
"""The closed form takes as many images at once as have this many values in their Jacobians."""
THOROUGH_VALUES = 10 * JACOBIAN_VALUES
"""And this many in all: about 550 digits for the wide generator, or 50 small photos for the convolutional one."""

TensorMap = Callable[[Tensor], Tensor]


def radius_of(latents: Tensor) -> float:
    return RADIUS_SHARE * float(latents.norm(dim=1).mean())


def sampling_mask(images: Tensor, sampling: float, seed: int) -> Tensor:
    """Φ for `[count, pixels]`, as `[pixels]` of zeros and ones that keep a random share `sampling`."""
    mask = torch.zeros_like(images[0])
    mask[random_mask(len(mask), sampling, seed).indices.tolist()] = 1
    return mask


@dataclass(frozen=True)
class LatentFit:
    """A generator that should give `images` `[count, pixels]` from `latents` `[count, size]`, where `mask` is 1."""

    generator: TensorMap
    latents: Tensor
    images: Tensor
    mask: Tensor

    def loss(self, shift: Tensor | float = 0.0) -> Tensor:
        """`[count]`: the fitting loss, with the latents moved by `shift`."""
        return (self.mask * (self.images - self.generator(self.latents + shift))).square().sum(1)

    def attack(self, start: Tensor, radius: float, steps: int) -> Shifts:
        return l2_pgd(self.loss, start, radius, [PGD_STEP_LENGTH] * steps)

    def random_shift(self, radius: float) -> Tensor:
        return radius * normalize(torch.randn_like(self.latents))

    def closed_form_shift(self, radius: float) -> Tensor:
        """The worst shift for the generator linearised at each latent."""
        size = self.latents.shape[1]
        chunk = max(JACOBIAN_VALUES // (size * self.images.shape[1]), 1)
        shifts = []
        for latents, images in zip(self.latents.split(chunk), self.images.split(chunk), strict=True):
            axes = torch.eye(size, device=latents.device).repeat(len(latents), 1)
            generated, slopes = torch.autograd.functional.jvp(self.generator, latents.repeat_interleave(size, 0), axes)
            jacobians = (self.mask * slopes).view(len(latents), size, -1).mT
            shifts.append(worst_linear_shift(jacobians, self.mask * (images - generated[::size]), radius))
        return torch.cat(shifts)


def worst_linear_shift(jacobians: Tensor, residuals: Tensor, radius: float) -> Tensor:
    """For each P `[count, length, size]` and r `[count, length]`, the Δ with ‖Δ‖ ≤ radius that maximises ‖r − PΔ‖.

    It is −(μI − PᵀP)⁻¹Pᵀr, for the μ above the largest eigenvalue of PᵀP that puts it on the sphere.
    """
    values, vectors = torch.linalg.eigh((jacobians.mT @ jacobians).double().cpu())
    pull = -((residuals[:, None] @ jacobians).double().cpu() @ vectors)[:, 0]
    gaps = values[:, -1:] - values
    low = torch.zeros_like(gaps[:, :1])
    high = pull.norm(dim=1, keepdim=True) / radius + 1e-12
    for _ in range(50):
        middle = (low + high) / 2
        too_long = (pull / (gaps + middle)).norm(dim=1, keepdim=True) > radius
        low, high = torch.where(too_long, middle, low), torch.where(too_long, high, middle)
    shift = pull / (gaps + high)
    # If r has no part along the strongest direction, no μ reaches the sphere, and that direction takes the rest.
    rest = (radius**2 - shift[:, :-1].square().sum(1)).clamp(min=0).sqrt()
    shift[:, -1] = rest.copysign(pull[:, -1])
    return torch.matmul(vectors, shift[..., None])[..., 0].to(jacobians)


def standardised_fit(encoder: TensorMap, generator: TensorMap, images: Tensor, mask: Tensor) -> LatentFit:
    """With latents of mean 0 and deviation 1 over `images`, so that no network gains by merely spreading them out."""
    with torch.no_grad():
        latents = torch.cat([encoder(part) for part in images.split(256)])
    mean, deviation = latents.mean(0), latents.std(0, correction=0).clamp(min=1e-6)
    return LatentFit(
        lambda standard: generator(standard * deviation + mean), (latents - mean) / deviation, images, mask
    )


@torch.no_grad()
def measure_risks(fit: LatentFit, *, thorough: bool = True) -> dict[str, float]:
    """The mean fitting loss, and the mean adversarial risk that each attack finds.

    Unless `thorough`, only PGD runs, from one random start, which is enough to compare generators.
    """
    torch.manual_seed(0)
    radius = radius_of(fit.latents)
    if thorough:
        count = max(THOROUGH_VALUES // (fit.latents.shape[1] * fit.images.shape[1]), 1)
        fit = replace(fit, latents=fit.latents[:count], images=fit.images[:count])
    losses = {"fitting_loss": fit.loss()}
    starts = [fit.random_shift(radius)]
    if thorough:
        closed_form = fit.closed_form_shift(radius)
        starts += [closed_form, -closed_form]
        losses["risk_random"] = torch.stack([fit.loss(fit.random_shift(radius)) for _ in range(RANDOM_QUERIES)]).amax(0)
        losses["risk_closed_form"] = fit.loss(closed_form)
    attacked = [fit.loss(fit.attack(start, radius, PGD_STEPS).worst) for start in starts]
    losses["risk_pgd"] = torch.stack([losses["fitting_loss"], *attacked]).amax(0)
    return {name: loss.mean().item() for name, loss in losses.items()} | {"samples": len(fit.latents)}
