import base64
import json
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from colorfast import Classifier
from tests.service.rig import program, variant
from tests.support import SAMPLES, SEVEN, Server

MARKUP = "<img src=x onerror=alert(1)>"
AUDIT = {
    "epsilon": 0.3,
    "images": 10000,
    "clean": 98.5,
    "certified": 89.0,
    "attacked_images": 500,
    "worst_case": 91.2,
    "worst_case_lower_bound": 88.8,
    "attacks": ["one", "two"],
}

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser):
    """Opens a server's page. The test fails on a script error, a breach of the page's policy or an outside request."""
    page, problems = browser.new_page(viewport={"width": 1100, "height": 1000}), []
    page.on("pageerror", problems.append)
    page.on("console", lambda message: "Content Security Policy" in message.text and problems.append(message.text))

    def go(server):
        page.on("request", lambda request: request.url.startswith(server.url) or problems.append(request.url))
        page.goto(server.url)
        return page

    yield go
    page.close()
    assert problems == []


def shows(page, classifier, image):
    defended, undefended = (classifier.classify(image, defended=choice) for choice in (True, False))
    expect(page.locator("[aria-busy]")).to_have_count(0)
    expect(page.locator("#defended output")).to_have_text(defended.label)
    expect(page.locator("#undefended output")).to_have_text(undefended.label)
    for flag in ("certified_epsilon", "suspicious", "unfamiliar"):
        line = page.locator("#defended li", has_text=re.compile(f"^{flag.partition('_')[0].title()}:"))
        expect(line).to_have_count(int(bool(getattr(defended, flag))))


def drag(page, canvas, start, end):
    page.locator(canvas).scroll_into_view_if_needed()
    box = page.locator(canvas).bounding_box()
    page.mouse.move(box["x"] + box["width"] * start[0], box["y"] + box["height"] * start[1])
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * end[0], box["y"] + box["height"] * end[1], steps=8)
    page.mouse.up()


@pytest.mark.parametrize(("model", "samples", "name"), [("mnist", "digits", "7"), ("fashion-mnist", "clothing", "bag")])
def test_clean_and_attacked_samples_get_both_answers(visit, server, model, samples, name):
    page, classifier = visit(server), Classifier(model)
    page.select_option("#classifier", model)
    for row, folder in (("clean", samples), ("attacked", f"{samples}-attacked")):
        file = SAMPLES / folder / name / "0.png"
        page.click(f"#{row} button[title='{name}']")
        expect(page.locator("#defended")).to_contain_text(re.compile(f"Right|true label is {name}"))
        shows(page, classifier, file)


def test_a_drawing_is_classified(visit, server, classifier):
    page = visit(server)
    page.click("#clear")
    expect(page.locator("#defended output")).to_have_text("–")
    drag(page, "#pad", (0.5, 0.2), (0.5, 0.8))
    drawn = base64.b64decode(page.evaluate("pad.toDataURL()").partition(",")[2])
    assert classifier.preprocess(drawn)[0, 8:20, 13:15].min() > 0.5
    shows(page, classifier, drawn)


def test_an_upload_is_classified_and_a_bad_one_is_explained(visit, server, classifier):
    page = visit(server)
    page.click("#clear")
    page.set_input_files("#upload", SEVEN)
    shows(page, classifier, SEVEN)
    page.set_input_files("#upload", {"name": "notes.png", "mimeType": "image/png", "buffer": b"not a picture"})
    expect(page.locator("#defended")).to_contain_text("not an image in a supported format")


def test_a_masked_digit_is_reconstructed(visit, server):
    page = visit(server)
    expect(page.locator("#fit")).to_contain_text("PSNR")
    page.locator("#share").fill("100")
    expect(page.locator("#fit")).to_contain_text("From 784 of 784")
    with page.expect_response("**/reconstruct?*") as exchange:
        drag(page, "#measured", (0.2, 0.5), (0.8, 0.5))
    kept = exchange.value.request.post_data_json["operator"]["indices"]
    assert 0 in kept and 14 * 28 + 14 not in kept
    expect(page.locator("#fit")).to_contain_text(f"From {len(kept)} of 784")
    shown = page.evaluate("[...reconstructed.getContext('2d').getImageData(0, 0, 28, 28).data]")[::4]
    assert shown == pytest.approx([255 * value for value in exchange.value.json()["pixels"]], abs=1)


def test_labels_stay_text_and_audited_figures_are_shown(visit, tmp_path, classifier):
    marked = variant(classifier, tmp_path / "marked", labels=[MARKUP + label for label in classifier.labels])
    marked.bundle.audit_path.write_text(json.dumps({"bundle": marked.bundle.digest, "summary": AUDIT}))
    plain = variant(classifier, tmp_path / "plain")
    shutil.copy(marked.bundle.audit_path, plain.bundle.audit_path)
    with Server(tmp_path, "marked", "plain") as server:
        page = visit(server)
        expect(page.locator("#audit dd")).to_have_text(["98.5%", "91.2%", "88.8%", "89.0%"])
        expect(page.locator("#audit")).to_contain_text("10,000 images, 500 of them under the worst of 2 attacks")
        expect(page.locator("#reconstruct")).to_be_hidden()
        page.set_input_files("#upload", SEVEN)
        shows(page, marked, SEVEN)
        page.select_option("#classifier", "plain")
        expect(page.locator("#audit")).to_contain_text("has not been audited")


def test_a_locked_down_server_asks_for_its_key_and_explains_its_refusals(visit, tmp_path, classifier):
    variant(classifier, tmp_path / "wary", unfamiliar_above=-1.0)
    arguments = "wary", "mnist", "--withhold", "unfamiliar", "--only", "classify"
    with Server(tmp_path, *arguments, COLORFAST_API_KEYS="web:secret") as server:
        page = visit(server)
        expect(page.locator("#problem")).to_contain_text("an API key is needed")
        page.fill("#api-key", "secret")
        page.press("#api-key", "Enter")
        expect(page.locator("#defended output")).to_have_text("No label")
        expect(page.locator("#defended")).to_contain_text("as the image is unfamiliar")
        expect(page.locator("#undefended")).to_contain_text("defended answers only")
        expect(page.locator("#problem")).to_be_hidden()
        expect(page.locator("#reconstruct")).to_be_hidden()


def test_nothing_of_a_bundle_is_served_as_a_file(server):
    assert server.get("/samples/digits/7/0.png").content == SEVEN.read_bytes()
    for path in ("/samples/%2e%2e/classifiers/mnist/index-keys.npy", "/page/%2e%2e/page.py", "/samples/%00"):
        assert server.get(path).status_code == 404
