import pytest
import torch
from torch import nn

from colorfast.reconstruction.training.risk import LatentFit, measure_risks, standardised_fit, worst_linear_shift


@pytest.mark.parametrize("residual_size", [0, 0.1, 10])
def test_no_shift_is_worse_than_the_closed_form(random, residual_size):
    jacobian = torch.tensor(random.normal(size=(1, 6, 3)))
    residual = torch.tensor(residual_size * random.normal(size=(1, 6)))
    shift = worst_linear_shift(jacobian, residual, 0.5)
    others = 0.5 * nn.functional.normalize(torch.tensor(random.normal(size=(20_000, 3))))
    losses = (residual - torch.cat([shift, others]) @ jacobian[0].T).square().sum(1)
    assert shift.norm().item() == pytest.approx(0.5)
    assert losses[0] >= losses[1:].max() - 1e-9


def test_pgd_meets_the_closed_form_on_a_linear_generator_and_random_directions_do_not():
    torch.manual_seed(0)
    fit = LatentFit(nn.Linear(20, 40), torch.randn(16, 20), torch.rand(16, 40), (torch.arange(40) % 4 > 0).float())
    risks = measure_risks(fit)
    assert risks["fitting_loss"] < risks["risk_random"] < 0.95 * risks["risk_closed_form"]
    assert risks["risk_pgd"] == pytest.approx(risks["risk_closed_form"], rel=1e-4)
    assert measure_risks(fit, thorough=False)["risk_pgd"] == pytest.approx(risks["risk_closed_form"], rel=1e-2)


def test_spreading_the_latents_does_not_lower_the_risk():
    torch.manual_seed(0)
    encoder, generator, images, mask = nn.Linear(9, 3), nn.Linear(3, 9), torch.rand(30, 9), torch.ones(9)
    scale = torch.tensor([1.0, 10.0, 100.0])
    spread = standardised_fit(lambda x: encoder(x) * scale, lambda z: generator(z / scale), images, mask)
    assert measure_risks(spread) == pytest.approx(measure_risks(standardised_fit(encoder, generator, images, mask)))
