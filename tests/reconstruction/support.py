import numpy as np
from PIL import Image, ImageDraw

SMALL_SHAPE = (1, 3, 4)


def blobs(count, seed):
    """`[count, 3, 7, 10]`: a size that neither the generator's strides nor the refiner's divide."""
    random = np.random.default_rng(seed)
    rows, columns = np.indices((7, 10))[:, None, None] - random.uniform(2, 6, (2, count, 1, 1, 1))
    return random.uniform(0.4, 1, (count, 3, 1, 1)) * np.exp(-(rows**2 + columns**2) / 8)


def scene(shape, seed=0):
    """Overlapping discs and boxes with soft shading, from 0 to 1."""
    random, (channels, height, width) = np.random.default_rng(seed), shape
    picture = Image.linear_gradient("L").resize((4 * width, 4 * height)).convert("RGB")
    draw = ImageDraw.Draw(picture)
    for number in range(max(height * width // 300, 2)):
        corner = random.integers(-40, picture.size)
        colour = random.integers(40, 215) + random.integers(-30, 30, 3)
        (draw.ellipse if number % 2 else draw.rectangle)([*corner, *corner + random.integers(30, 130, 2)], (*colour,))
    picture = picture.resize((width, height)).convert("L" if channels == 1 else "RGB")
    return np.asarray(picture).reshape(height, width, channels).transpose(2, 0, 1) / 255
