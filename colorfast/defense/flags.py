"""The scores behind the flags. The build sets a threshold on each."""

import numpy as np

from colorfast.arrays import Floats, Ints

CONTRAST_PIXELS = 4096
CONTRAST_TAIL = 0.005
GRAIN_POWER, MOST_GRAIN = 3, 2.5


def guide_disagreement(votes: Floats, logits: Floats, classes: Ints, class_ids: Ints) -> Floats:
    """How far the guide puts the model's class behind.

    Where a guide errs on a clean image, the model's class is a close second. Under attack it is far behind.
    """
    model_ids = logits.argmax(1)
    backing = np.where(classes == model_ids[:, None], votes, votes.min(1, keepdims=True)).max(1)
    return np.asarray((votes.max(1) - backing) * (model_ids != class_ids))


def model_disagreement(votes: Floats, logits: Floats, classes: Ints, class_ids: Ints) -> Floats:
    """How far the model puts the defended label behind."""
    return np.asarray(logits.max(1) - logits[np.arange(len(logits)), class_ids])


def mutual_disagreement(votes: Floats, logits: Floats, classes: Ints, class_ids: Ints) -> Floats:
    """How unlikely the guide and the model are to draw the same class, as a negative logarithm."""
    return np.asarray(-np.logaddexp.reduce(_log_softmax(votes) + _log_softmax(logits)[:, classes], 1))


DISAGREEMENTS = {"guide": guide_disagreement, "model": model_disagreement, "both": mutual_disagreement}


def grain(images: Floats) -> Floats:
    """The mean size of the chequer pattern in each 2 × 2 pixels, and for a colour image of its tints alone.

    Cameras and JPEG leave next to none in the tints. An attack moves each value of each pixel on its own.
    """
    rows = images[:, :, :-1:2] - images[:, :, 1::2]
    chequers = rows[..., :-1:2] - rows[..., 1::2]
    if images.shape[1] > 1:
        chequers -= chequers.mean(1, keepdims=True)
    return np.asarray(np.abs(chequers).sum((1, 2, 3)) / max(chequers[0].size, 1))


def grain_factor(images: Floats, usual: float) -> Floats:
    """By how much more a disagreement counts. It is bounded, so that grain alone is no cause for suspicion."""
    return np.asarray((grain(images) / usual).clip(1, MOST_GRAIN) ** GRAIN_POWER)


def outside_score(logits: Floats, classes: Ints) -> Floats:
    """The negative logarithm of the model's belief in `classes` together, or −1 where its best is one of them."""
    scores = np.full(len(logits), -1, np.float32)
    if len(classes) < logits.shape[1]:
        outside = ~np.isin(logits.argmax(1), classes)
        scores[outside] = -np.logaddexp.reduce(_log_softmax(logits[outside])[:, classes], 1)
    return scores


def contrast(images: Floats) -> Floats:
    """The span of the liveliest channel, without the few darkest and brightest pixels, which may be specks."""
    step = int(np.ceil(np.sqrt(images[0, 0].size / CONTRAST_PIXELS)))
    values = np.sort(images[..., ::step, ::step].reshape(*images.shape[:2], -1))
    tail = int(CONTRAST_TAIL * values.shape[2])
    return np.asarray((values[..., -1 - tail] - values[..., tail]).max(1))


def _log_softmax(logits: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        shifted = logits - logits.max(1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))
