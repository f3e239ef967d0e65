import numpy as np

SMALL_SHAPE = (1, 3, 4)


def blobs(count, seed):
    """`[count, 3, 7, 10]`: a size that neither the generator's strides nor the refiner's divide."""
    random = np.random.default_rng(seed)
    rows, columns = np.indices((7, 10))[:, None, None] - random.uniform(2, 6, (2, count, 1, 1, 1))
    return random.uniform(0.4, 1, (count, 3, 1, 1)) * np.exp(-(rows**2 + columns**2) / 8)
