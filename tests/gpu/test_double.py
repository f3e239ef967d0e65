"""The other tests here prove nothing unless the double refuses what a GPU would."""

import pytest
import torch

MISTAKES = {
    "mixed devices": lambda there: there + torch.ones(3),
    "a view with a host tensor": lambda there: torch.cat([there[1:], torch.ones(3)]),
    "a gradient with a host tensor": lambda there: torch.autograd.grad(there.sum(), there)[0] * torch.ones(3),
    "numpy": lambda there: there.detach().numpy(),
    "an index from the device": lambda there: torch.ones(3)[there.long()],
    "the host's generator": lambda there: torch.rand(3, device=there.device, generator=torch.Generator()),
}
WAITS = {
    "item": lambda there: there.sum().item(),
    "if": lambda there: bool(there.any()),
    "mask": lambda there: there[there > 0],
    "to the host": lambda there: there.cpu(),
    "from the host": lambda there: torch.tensor([1.0], device="cuda"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_refused(gpu, mistake):
    MISTAKES[mistake](torch.ones(3, requires_grad=True))
    with pytest.raises((RuntimeError, TypeError)):
        MISTAKES[mistake](torch.ones(3, device="cuda", requires_grad=True))


@pytest.mark.parametrize("wait", WAITS)
def test_a_capture_cannot_involve_the_host(double, wait):
    WAITS[wait](there := torch.ones(3, device="cuda"))
    with pytest.raises(RuntimeError, match="captured"), torch.cuda.graph(torch.cuda.CUDAGraph(), stream=None):
        WAITS[wait](there)


def test_a_replay_reads_tensors_again_and_not_python(gpu):
    total, step, factor = torch.zeros((), device="cuda"), torch.ones((), device="cuda"), 1
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=None):
        total += step * factor
    graph.replay()
    step.fill_(2)
    factor = 100
    graph.replay()
    assert total.item() == 3
