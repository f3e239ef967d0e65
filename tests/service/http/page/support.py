import base64
import io

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from playwright.sync_api import expect

from tests.support import encoded


def settle(page):
    """Until the page has its models, and waits for nothing."""
    expect(page.locator("section:visible").first).to_be_visible()
    expect(page.locator(".waiting")).to_have_count(0)


def upload(page, data, field="#upload"):
    page.set_input_files(field, {"name": "picture", "mimeType": "image/png", "buffer": data})


def drag(page, canvas, *points):
    """`points` are shares of the canvas's width and height. The pointer jumps from each to the next."""
    page.locator(canvas).scroll_into_view_if_needed()
    box = page.locator(canvas).bounding_box()
    for number, (x, y) in enumerate(points):
        page.mouse.move(box["x"] + box["width"] * x, box["y"] + box["height"] * y)
        if not number:
            page.mouse.down()
    page.mouse.up()


def shown(page, canvas):
    """Its pixels, `[H, W, RGBA]`."""
    data = page.locator(canvas).evaluate("canvas => canvas.toDataURL()").partition(",")[2]
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(data))))


def photographed(digit, random):
    """An MNIST digit as a JPEG: in a thin dark pen, off centre, on paper with uneven light, a shadow and specks."""
    width, height, side = 640, 480, int(random.integers(180, 400))
    stroke = Image.fromarray(digit).resize((side, side), Image.Resampling.BICUBIC)
    stroke = stroke.filter(ImageFilter.GaussianBlur(side / 60))
    ink = Image.new("L", (width, height))
    corner = int(random.integers(width - side)), int(random.integers(height - side))
    ink.paste(stroke.point(lambda value: 255 * (value > 0.6 * stroke.getextrema()[1])), corner)
    for x, y in random.uniform(0, (width, height), (4, 2)):
        ImageDraw.Draw(ink).ellipse((x, y, x + 4, y + 4), 255)
    across, down = np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height))
    light = random.uniform(150, 210) + random.uniform(-25, 25) * across + random.uniform(-20, 20) * down
    light *= np.where(across + down / 2 > random.uniform(0, 1.5), 0.75, 1)
    grey = light * (1 - random.uniform(0.5, 0.85) * np.asarray(ink) / 255) + random.normal(0, 4, light.shape)
    return encoded(Image.fromarray((grey[..., None] * (1, 0.97, 0.9)).clip(0, 255).astype(np.uint8)), "JPEG")
