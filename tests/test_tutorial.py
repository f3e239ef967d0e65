"""The tutorial's own commands, on a tiny model and a few small pictures."""

import json
import re
import shlex

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from playwright.sync_api import expect
from typer.testing import CliRunner

from colorfast import Classifier
from colorfast.cli import app
from tests.browser import browser, visit  # noqa: F401
from tests.service.http.page.support import drag, shown
from tests.service.rig import ROOT, output_of, program
from tests.support import Server

TUTORIAL = (ROOT / "docs/tutorial.md").read_text()
BUILD, AUDIT, SERVE, CURL = map(shlex.split, re.findall(r"```sh\n(.*?)```", TUTORIAL, re.DOTALL))
COLOURS = {"cardboard": (170, 60, 60), "glass": (60, 170, 60), "metal": (60, 60, 170)}
SMALL_BUILD = "--backbone=trash-resnet --guide-setting=epochs=5 --guide-setting=batch_size=8 --guide-setting=side=32"
SMALL_AUDIT = "--attacked=6 --through-model=2 --steps=2 --queries=2 --rivals=1 --min-worst-case=0"


def make_inputs(folder):
    random, pictures = np.random.default_rng(0), []
    for part, count in (("test", 4), ("train", 30)):
        for name, colour in COLOURS.items():
            (class_folder := folder / "trashnet-data" / part / name).mkdir(parents=True)
            for number in range(104, 104 + count):
                pictures.append((colour + random.normal(0, 25, (6, 6, 3))).clip(0, 255).astype(np.uint8))
                Image.fromarray(pictures[-1]).resize((96, 72)).save(class_folder / f"{name}{number}.jpg")
    torch.manual_seed(0)
    sizes = {"embedding_size": 8, "hidden_sizes": [8], "depths": [1], "layer_type": "basic"}
    model = transformers.ResNetForImageClassification(
        transformers.ResNetConfig(**sizes, id2label=dict(enumerate(COLOURS)))
    )
    images = torch.tensor(np.stack(pictures[-90:])).permute(0, 3, 1, 2) / 255
    images, optimiser = torch.nn.functional.interpolate(images, 32), torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(40):
        optimiser.zero_grad()
        model(images, labels=torch.arange(90) // 30).loss.backward()
        optimiser.step()
    model.save_pretrained(folder / "trash-resnet")
    transformers.ConvNextImageProcessorPil(size={"shortest_edge": 32}, do_normalize=False).save_pretrained(
        folder / "trash-resnet"
    )


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    """The working folder, and what the audit printed."""
    make_inputs(folder := tmp_path_factory.mktemp("tutorial"))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for command, smaller in ((BUILD, SMALL_BUILD), (AUDIT, SMALL_AUDIT)):
            result = CliRunner().invoke(app, command[1:] + smaller.split(), catch_exceptions=False)
            assert result.exit_code == 0, result.output
    return folder, result.stdout


@pytest.fixture(scope="module")
def served(audited):
    assert SERVE[:2] == ["colorfast", "serve"]
    with Server(audited[0], *SERVE[2:]) as server:
        yield server


def test_the_audit_prints_the_lines_that_are_quoted(audited):
    for line in audited[1].splitlines()[:-1]:
        assert f"\n{line.partition('  ')[0]}" in TUTORIAL


def test_the_answer_has_the_fields_that_are_quoted(audited, served):
    arguments = [part.replace("localhost:8000", served.url) for part in CURL[1:]]
    answer = json.loads(output_of(program(CURL[0]), "--noproxy", "*", *arguments, cwd=audited[0]))
    quoted = json.loads(re.search(r"```json\n(.*?)```", TUTORIAL, re.DOTALL)[1])
    assert (answer.keys(), answer["label"]) == (quoted.keys(), quoted["label"])


def test_the_page_shows_a_photo_as_the_model_sees_it(audited, served, visit):  # noqa: F811
    page, photo = visit(served.url), audited[0] / "trashnet-data/test/glass/glass104.jpg"
    expect(page.locator("#classify-status")).to_have_text("Upload a picture.")
    page.set_input_files("#upload", photo)
    expect(page.locator(".answers output")).to_have_text(["glass", "glass"])
    drag(page, "#pad", (0.2, 0.2), (0.8, 0.8))  # Which does not paint over a photo.
    pixels = Classifier(audited[0] / "trashnet").preprocess(photo).transpose(1, 2, 0)
    np.testing.assert_allclose(shown(page, "#seen")[..., :3] / 255, pixels, atol=1e-6)
    expect(page.locator("#findings")).to_contain_text("This model never gives one")
    expect(page.locator("#audit small")).to_contain_text(["12 pictures", "2 pictures", "6 pictures"])
    expect(page.locator(":is(#draw, #samples, #attack, #frame):visible")).to_have_count(0)
