import numpy as np
import torch

from colorfast.attacks.gradients import Leak, differentiable

LEAK = Leak(2.0, 0.1)


def test_the_differentiable_pipeline_answers_as_the_served_one_does(guided, twelve_digits):
    images, _ = twelve_digits
    pipeline, served = differentiable(guided), guided.defend(images)
    pixels = torch.tensor(images).requires_grad_()
    logits = pipeline.rest(pipeline.front(pixels)[0], served.references)
    assert logits.argmax(1).tolist() == served.class_ids.tolist()
    np.testing.assert_allclose(
        differentiable(guided, LEAK).selector.select(pixels).votes, guided.selector.select(images).votes, atol=1e-3
    )
    assert pipeline.defend(images).class_ids.tolist() == served.class_ids.tolist()
    (gradient,) = torch.autograd.grad(logits[:, 0].sum(), pixels)
    assert gradient.isfinite().all() and gradient.any()


def test_a_leaky_clip_is_exact_and_its_gradient_fades_without_ending():
    x = torch.tensor([-100, -2, -1, 0.5, 2], requires_grad=True)
    clipped = LEAK.clip(x, 0.0, 1.0)
    (slopes,) = torch.autograd.grad(clipped.sum(), x)
    assert clipped.tolist() == [0, 0, 0, 0.5, 1]
    assert 0 < slopes[0] < slopes[1] < slopes[2] == slopes[4] < slopes[3] == 1


def test_black_pixels_get_a_gradient_from_the_guide_only_by_the_leak(guided, twelve_digits):
    pixels = torch.tensor(twelve_digits[0]).requires_grad_()
    true, leaky = (
        torch.autograd.grad(differentiable(guided, leak).selector.graph(pixels)[0][:, 0].sum(), pixels)[0]
        for leak in (None, LEAK)
    )
    assert not true[pixels == 0].any()
    assert (leaky[pixels == 0] != 0).float().mean() > 0.5
