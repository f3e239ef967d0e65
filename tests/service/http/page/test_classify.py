import json
import re
import shutil
import signal

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from colorfast import Classifier
from tests.browser import PHONE, too_wide
from tests.service.http.page.support import drag, photographed, settle, shown, upload
from tests.service.rig import ROOT, variant
from tests.support import DIGITS, SAMPLES, SEVEN, Server, encoded

MARKUP = "<img src=x onerror=alert(1)>"
ATTACKED_SEVEN = SAMPLES / "digits-attacked/7/0.png"
AUDIT = {
    "summary": {
        "epsilon": 0.3,
        "images": 10000,
        "undefended": 99.1,
        "clean": 98.5,
        "certified": 89.0,
        "attacked_images": 500,
        "worst_case": 91.2,
        "worst_case_lower_bound": 88.8,
    },
    "transfer": {
        "attacks": [{"bounded": bounded, "undefended": left} for bounded, left in ((True, 9), (True, 4), (False, 0))],
        "images": 200,
        "worst_case": 95,
    },
    "gate": {"passed": False},
    "date": "2020-02-02",
    "images": "holiday",
}


@pytest.fixture(scope="module")
def odd_server(tmp_path_factory, classifier):
    folder = tmp_path_factory.mktemp("odd")
    marked = variant(classifier, folder / "marked", labels=[MARKUP + label for label in classifier.labels])
    marked.bundle.audit_path.write_text(json.dumps(AUDIT | {"bundle": marked.bundle.digest}))
    wary = variant(classifier, folder / "wary", unfamiliar_above=-1.0)
    shutil.copy(marked.bundle.audit_path, wary.bundle.audit_path)
    with Server(folder, "marked", "wary", ROOT / "tests/bundle/format_1/pixels") as server:
        yield server


def shows(page, classifier, image):
    defended, undefended = (classifier.classify(image, defended=choice) for choice in (True, False))
    settle(page)
    expect(page.locator("#defended output")).to_have_text(defended.label)
    expect(page.locator("#undefended output")).to_have_text(undefended.label)
    for flag in ("suspicious", "unfamiliar"):
        expect(page.locator("#findings b", has_text=flag.title())).to_have_count(int(getattr(defended, flag)))
    np.testing.assert_allclose(shown(page, "#seen")[..., 0] / 255, classifier.preprocess(image)[0], atol=1e-6)


def is_blank(page):
    return page.locator(".answers output").all_inner_texts() == ["–", "–"] and not page.inner_text("#findings")


@pytest.mark.parametrize(("model", "samples", "name"), [("mnist", "digits", "7"), ("fashion-mnist", "clothing", "bag")])
def test_an_attacked_sample_stands_beside_its_original_whose_certificate_covers_it(visit, server, model, samples, name):
    page, classifier = visit(server.url), Classifier(model)
    original, attacked = (SAMPLES / f"{samples}-{kind}" / name / "0.png" for kind in ("original", "attacked"))
    page.select_option("#classifier", model)
    page.click(f"#samples button[title='{name}']")
    shows(page, classifier, attacked)
    assert (shown(page, "#pad")[5::10, 5::10, 0] == Image.open(original)).all()
    expect(page.locator("#undefended")).to_contain_text(f"Wrong: it is {name}")
    change = np.abs(classifier.preprocess(original) - classifier.preprocess(attacked)).max()
    expect(page.locator("#findings")).to_contain_text(re.compile(f"Proven to withstand.*at most {change:.3g}"))

    page.uncheck("#attack")
    shows(page, classifier, original)
    claimed = float(re.search(r"Certified: No change of up to ([\d.]+)", page.inner_text("#findings"))[1])
    assert 0 <= classifier.classify(original, epsilon="max").certified_epsilon - claimed < 0.001
    expect(page.locator("#classify .good")).to_have_count(3)
    expect(page.locator("#defended small")).to_contain_text(re.compile(rf"{name}: (over )?\d+%"))
    page.click("#reasons summary")
    expect(page.locator("#reasons")).to_contain_text(f"It allowed only {name}")


def test_the_words_are_explained_with_the_models_own_radius(visit, server):
    page = visit(server.url)
    page.select_option("#classifier", "fashion-mnist")
    expect(page.locator("#words")).to_contain_text("fashion-mnist was built for 0.1, or 25 of 255")
    assert {"Radius", "Certificate", "Suspicious", "Unfamiliar"} < set(page.locator("#words dt").all_inner_texts())


def test_a_drawing_in_a_corner_replaces_the_sample_and_is_centred(visit, server):
    page = visit(server.url)
    settle(page)
    drag(page, "#pad", (0.08, 0.1), (0.35, 0.1), (0.18, 0.5))
    settle(page)
    expect(page.locator("#defended output")).to_have_text("7")
    assert not shown(page, "#pad")[160:, :, 0].any()
    seen = shown(page, "#seen")[..., 0]
    assert seen.any(1).sum() == 20
    assert [np.average(np.arange(28), weights=seen.sum(axis)) for axis in (0, 1)] == pytest.approx([14, 14], abs=0.6)


def test_photos_of_dark_digits_on_paper_are_read(visit, server, classifier):
    page, random = visit(server.url), np.random.default_rng(0)
    settle(page)
    for digit in "02357":
        upload(page, photo := photographed(np.asarray(Image.open(DIGITS / digit / "0.png")), random))
        expect(page.locator("#defended output")).to_have_text(digit)
    page.uncheck("#frame")
    shows(page, classifier, photo)


def test_black_ink_on_transparency_is_read(visit, server):
    page, ink = visit(server.url), Image.new("RGBA", (200, 200))
    ink.putalpha(Image.open(SEVEN).resize(ink.size))
    settle(page)
    upload(page, encoded(ink))
    expect(page.locator("#defended output")).to_have_text("7")


def test_a_file_in_the_models_form_is_sent_as_it_is_and_a_bad_one_is_explained(visit, server, classifier):
    page = visit(server.url)
    settle(page)
    upload(page, ATTACKED_SEVEN.read_bytes())
    shows(page, classifier, ATTACKED_SEVEN)
    expect(page.locator("#findings")).to_contain_text("Partly certified")
    upload(page, tiff := encoded(Image.open(SEVEN), "TIFF"))  # Which the browser cannot read.
    shows(page, classifier, tiff)
    upload(page, b"not a picture")
    expect(page.locator("#classify-status")).to_contain_text("not an image in a supported format")
    assert is_blank(page)


def test_an_unfamiliar_answer_is_never_green(visit, odd_server):
    page = visit(odd_server.url)
    page.select_option("#classifier", "wary")
    page.uncheck("#attack")
    expect(page.locator("#findings b")).to_have_text(["Certified:", "Unfamiliar:"])
    expect(page.locator("#defended")).to_contain_text("Right")
    expect(page.locator("#defended .good, #findings .good")).to_have_count(0)


def test_labels_stay_text_and_figures_say_whose_they_are(visit, odd_server):
    page = visit(odd_server.url)
    expect(page.locator("#audit h3")).to_have_text("How often marked is right")
    expect(page.locator("#audit tbody td")).to_have_text(
        ["99.1%", "98.5%", "4.0%", "95.0%", "–", "91.2%", "–", "89.0%"]
    )
    expect(page.locator("#audit small")).to_contain_text(["10,000 pictures", "200 pictures", "500 pictures", "10,000"])
    expect(page.locator("#audit .note")).to_contain_text(re.compile("2020-02-02.* from holiday.* failed that audit"))
    expect(page.locator("#reconstruct")).to_be_hidden()
    upload(page, SEVEN.read_bytes())
    expect(page.locator("#defended output")).to_have_text(f"{MARKUP}7")
    page.select_option("#classifier", "wary")
    expect(page.locator("#audit")).to_contain_text("has not been audited")
    expect(page.locator("#audit table")).to_be_hidden()


def test_a_bundle_with_no_scores_and_no_certificates_is_answered(visit, odd_server):
    page = visit(odd_server.url)
    page.select_option("#classifier", "pixels")
    upload(page, SEVEN.read_bytes())
    shows(page, Classifier(ROOT / "tests/bundle/format_1/pixels"), SEVEN)
    expect(page.locator("#findings")).to_contain_text("This model never gives one")


def test_draw_new_straight_after_a_stroke_leaves_no_label(visit, server):
    page, held = visit(server.url), []
    settle(page)
    page.evaluate("pad.addEventListener('lostpointercapture', () => draw.click())")
    page.on("request", lambda request: request.method == "POST" and held.append(request.url))
    drag(page, "#pad", (0.5, 0.2), (0.5, 0.8))
    page.click("#reset")  # Which takes longer than the stroke's answer would.
    settle(page)
    assert is_blank(page) and not shown(page, "#pad")[..., 0].any()
    assert held and all("/reconstruct" in url for url in held)


def test_a_slow_sample_does_not_land_under_another_model(visit, server):
    page, held = visit(server.url), []
    settle(page)
    page.route("**/digits-original/7/*", lambda route: held.append(route))
    with page.expect_request("**/digits-original/7/*"):
        page.click("#samples button[title='7']")
    expect(page.locator("#classify-status")).to_have_text("Waiting for the server…")
    with page.expect_event("requestfailed"):
        page.select_option("#classifier", "fashion-mnist")
    held[0].continue_()
    shows(page, Classifier("fashion-mnist"), SAMPLES / "clothing-attacked/ankle-boot/0.png")


def test_a_frozen_or_dead_server_leaves_no_old_answer(visit, tmp_path):
    with Server(tmp_path, "mnist") as server:
        page = visit(server.url)
        settle(page)
        server.process.send_signal(signal.SIGSTOP)
        try:
            upload(page, SEVEN.read_bytes())
            expect(page.locator("#classify-status")).to_have_text("Waiting for the server…")
            assert is_blank(page) and not shown(page, "#seen").any()
            page.clock.install()
            with page.expect_request("**/preview?*"):
                upload(page, SEVEN.read_bytes())
            page.clock.fast_forward(61_000)
            expect(page.locator("#classify-status")).to_contain_text("no answer in 60 seconds")
        finally:
            server.process.send_signal(signal.SIGCONT)
        page.click("text=Try again")
        expect(page.locator("#defended output")).to_have_text("7")
    page.click("#samples button[title='3']")
    page.click("#reset")
    expect(page.locator("section .status")).to_contain_text(["cannot be reached"] * 2)
    assert is_blank(page) and not shown(page, "#reconstructed").any()


def test_a_locked_down_server_takes_its_key_as_it_is_typed_and_keeps_the_picture(visit, tmp_path):
    arguments = "mnist", "--withhold", "unfamiliar", "--only", "classify"
    with Server(tmp_path, *arguments, COLORFAST_API_KEYS="web:secret,other:spare") as server:
        page = visit(server.url)
        expect(page.locator("#server-status")).to_contain_text("needs an API key")
        for wrong in ("guess", "猫"):
            page.fill("#api-key", wrong)
            expect(page.locator("#server-status")).to_contain_text("does not accept this API key")
            assert "Bearer" not in page.inner_text("body")
        page.fill("#api-key", "secret")
        expect(page.locator("#defended output")).to_have_text("No label")
        expect(page.locator("#findings")).to_contain_text("no label to a picture that is unfamiliar")
        expect(page.locator("#undefended")).to_contain_text("defended answers only")
        expect(page.locator("#server-status:visible, #reconstruct:visible, .good")).to_have_count(0)

        upload(page, SEVEN.read_bytes())
        expect(page.locator("#defended output")).to_have_text("7")
        with page.expect_request(lambda sent: "/classify?" in sent.url and sent.headers["x-api-key"] == "spare"):
            page.fill("#api-key", "spare")
        expect(page.locator("#defended output")).to_have_text("7")

        assert server.post("/preview", content=SEVEN.read_bytes()).status_code == 401
        page.goto(f"{server.url}/docs")
        expect(page.locator(".opblock-summary-path", has_text="/classify")).to_be_visible()


def test_on_a_phone_the_answer_is_on_the_first_screen_and_each_target_fits_a_finger(visit, server):
    page = visit(server.url, PHONE)
    settle(page)
    expect(page.locator("#defended")).to_be_in_viewport(ratio=1)
    assert too_wide(page) == []
    targets = page.locator(":is(button, select, summary, a, label, [type=range]):visible").all()
    assert (
        len(targets) > 25 and min(box[side] for box in (one.bounding_box() for one in targets) for side in PHONE) >= 44
    )
