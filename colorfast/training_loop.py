"""The one training loop: seeded, with a progress bar, and resumable."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from tqdm import tqdm

CHECKPOINT_SECONDS = 20
WARM_UP = 0.03

Loss = Callable[[Tensor, Tensor], Tensor]
"""From a batch of example positions and the share of training done (0 to 1) to a scalar.

Where a GPU records one call and replays it, it must not read a tensor's value in Python or copy from the host.
"""


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch_size: int = 256
    learning_rate: float = 1e-3
    weight_decay: float = 0.0
    gradient_limit: float = 5.0
    seed: int = 0
    replayed: bool = True
    """Whether a GPU may record one step and replay it."""


def has_bfloat16(device: str) -> bool:
    """Whether the device has instructions for it. Without them it is far slower than float32."""
    if device == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return any(torch.cpu.get_capabilities().get(name) for name in ("amx_bf16", "avx512_bf16", "bf16"))


def fit(
    module: nn.Module,
    loss: Loss,
    count: int,
    schedule: Schedule,
    description: str,
    checkpoint: Path | None = None,
    after_epoch: Callable[[int], None] | None = None,
    optimizer: torch.optim.Optimizer | None = None,
) -> list[float]:
    """Trains `module` on `count` examples with AdamW and a cosine rate, and returns each epoch's mean loss.

    The weights that `optimizer` has get its steps instead.

    A run that finds its `checkpoint` goes on from there, and on a CPU ends with the same weights as an unbroken run.
    """
    device = next(module.parameters()).device
    batch_size = min(schedule.batch_size, count)
    steps = count // batch_size
    step = _Step(module, loss, schedule, batch_size, optimizer)
    history: list[float] = []
    if checkpoint and checkpoint.exists():
        saved = torch.load(checkpoint, map_location=device, weights_only=True)
        module.load_state_dict(saved["module"])
        for each, state in zip(step.optimizers, saved["optimizers"], strict=True):
            # The settings stay this run's, since the checkpoint may be from another device.
            each.load_state_dict(state | {"param_groups": each.state_dict()["param_groups"]})
        history = saved["history"]
    saved_at = time.monotonic()
    total = schedule.epochs * steps
    with tqdm(desc=description, total=total, initial=len(history) * steps, unit="step") as bar:
        for epoch in range(len(history), schedule.epochs):
            torch.manual_seed(schedule.seed * 100_003 + epoch)
            module.train()
            batches = torch.randperm(count)[: steps * batch_size].view(steps, batch_size).to(device)
            step.total.zero_()
            for number, batch in enumerate(batches):
                step(batch, (epoch * steps + number + 0.5) / total)
                bar.update()
            history.append(step.total.item() / steps)
            if not math.isfinite(history[-1]):
                raise FloatingPointError(f"{description}: the loss is {history[-1]} in epoch {epoch + 1}")
            bar.set_postfix(loss=history[-1], refresh=False)
            if after_epoch:
                after_epoch(epoch)
            if checkpoint and (time.monotonic() - saved_at > CHECKPOINT_SECONDS or epoch + 1 == schedule.epochs):
                optimizers = [each.state_dict() for each in step.optimizers]
                state = {"module": module.state_dict(), "optimizers": optimizers, "history": history}
                torch.save(state, checkpoint.with_suffix(".new"))
                checkpoint.with_suffix(".new").replace(checkpoint)
                saved_at = time.monotonic()
    module.eval()
    return history


class _Step:
    """One update. A small network leaves a GPU waiting on Python, unless the step is replayed as a CUDA graph."""

    def __init__(
        self,
        module: nn.Module,
        loss: Loss,
        schedule: Schedule,
        batch_size: int,
        optimizer: torch.optim.Optimizer | None,
    ) -> None:
        self._parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        self._loss, self._schedule = loss, schedule
        device = self._parameters[0].device
        self._replayed = schedule.replayed and device.type == "cuda"
        self._batch = torch.zeros(batch_size, dtype=torch.long, device=device)
        self._progress, self._rate, self.total = (torch.zeros((), device=device) for _ in range(3))
        taken = {weight for group in (optimizer.param_groups if optimizer else ()) for weight in group["params"]}
        rest = [parameter for parameter in self._parameters if parameter not in taken]
        rate, decay = schedule.learning_rate, schedule.weight_decay
        self.optimizers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(rest, rate, weight_decay=decay, fused=True, capturable=self._replayed)
        ]
        if optimizer:
            self.optimizers.append(optimizer)
        self._graph: torch.cuda.CUDAGraph | None = None
        self._stream = torch.cuda.Stream() if self._replayed else None
        self._calls = 0

    def __call__(self, batch: Tensor, progress: float) -> None:
        self._rate.fill_(min(progress / WARM_UP, 1) * (1 + math.cos(math.pi * progress)) / 2)
        self._batch.copy_(batch)
        self._progress.fill_(progress)
        self._calls += 1
        if not self._replayed:
            self._update()
        elif self._calls <= 3:  # Recording needs a few ordinary steps on its stream first.
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
                self._update()
            torch.cuda.synchronize()
        else:
            if self._graph is None:
                self._graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(self._graph, stream=self._stream):
                    self._update()
            self._graph.replay()

    def _update(self) -> None:
        for optimizer in self.optimizers:
            optimizer.zero_grad()
        value = self._loss(self._batch, self._progress)
        value.backward()
        nn.utils.clip_grad_norm_(self._parameters, self._schedule.gradient_limit)
        with torch.no_grad():
            # A recorded step cannot change Muon's rate, so a full step is taken and then shortened.
            before = [parameter.clone() for parameter in self._parameters]
            for optimizer in self.optimizers:
                optimizer.step()
            for parameter, start in zip(self._parameters, before, strict=True):
                torch.lerp(start, parameter, self._rate, out=parameter)
            self.total += value
