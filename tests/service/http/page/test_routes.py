import io

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from colorfast import Classifier
from tests.service.rig import connect, head, response_on
from tests.support import SAMPLES, SEVEN, encoded


def test_the_api_documentation_works_without_internet(visit, server):
    page = visit(f"{server.url}/docs")
    page.click(".opblock-summary-path[data-path='/models']")
    page.click("text=Try it out")
    page.click("text=Execute")
    expect(page.locator(".live-responses-table")).to_contain_text("fashion-mnist")


def test_a_preview_is_what_the_classifier_gets(server, classifier):
    photo = encoded(Image.fromarray(np.random.default_rng(0).integers(256, size=(200, 300, 3), dtype=np.uint8)), "JPEG")
    seen = Image.open(io.BytesIO(server.post("/preview?model=mnist", content=photo).content))
    np.testing.assert_allclose(np.asarray(seen) / 255, classifier.preprocess(photo)[0], atol=1e-6)


def test_a_preview_is_refused_as_a_classification_is(server):
    for query, body, status in (("", b"text", 415), ("?model=no", SEVEN.read_bytes(), 404), ("?mode=1", b"", 400)):
        assert server.post(f"/preview{query}", content=body).status_code == status
    with connect(server, head(33 * 2**20, path="/preview")) as connection:
        assert response_on(connection)[0] == 413


@pytest.mark.parametrize(("model", "samples"), [("mnist", "digits"), ("fashion-mnist", "clothing")])
def test_each_attacked_sample_fools_the_model_from_within_its_originals_certificate(model, samples):
    classifier, files = Classifier(model), list((SAMPLES / f"{samples}-attacked").glob("*/0.png"))
    assert len(files) == 10
    for attacked in files:
        original = SAMPLES / f"{samples}-original" / attacked.parent.name / "0.png"
        answer, change = (
            classifier.classify(original),
            classifier.preprocess(attacked) - classifier.preprocess(original),
        )
        assert np.abs(change).max() <= answer.certified_epsilon
        assert answer.label == attacked.parent.name != classifier.classify(attacked, defended=False).label


def test_nothing_of_a_bundle_is_served_as_a_file(server):
    assert server.get("/samples/digits/7/0.png").content == SEVEN.read_bytes()
    for path in ("/samples/%2e%2e/classifiers/mnist/index-keys.npy", "/page/%2e%2e/page.py", "/samples/%00"):
        assert server.get(path).status_code == 404
