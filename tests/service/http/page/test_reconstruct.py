import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.service.http.page.support import drag, settle, shown, upload
from tests.support import encoded


@pytest.fixture
def page(visit, server):
    settle(page := visit(server.url))
    return page


def sent(page, action):
    """The indices of the request that `action` leads to, once its answer is on the screen."""
    with page.expect_response("**/reconstruct?*") as exchange:
        action()
    settle(page)
    answer = exchange.value.json()
    pixels = 255 * np.reshape(answer["pixels"], answer["shape"]).transpose(1, 2, 0)
    np.testing.assert_allclose(shown(page, "#reconstructed")[..., : pixels.shape[2]], pixels, atol=1)
    return exchange.value.request.post_data_json["operator"]["indices"]


def test_a_swipe_hides_a_line_which_the_slider_keeps_and_reset_brings_back(page):
    line = set(range(14 * 28 + 4, 14 * 28 + 24))
    assert len(sent(page, lambda: page.locator("#share").fill("100"))) == 784
    kept = sent(page, lambda: drag(page, "#measured", (0.1, 0.5), (0.9, 0.5)))
    assert 0 in kept and not line & set(kept)
    assert np.flatnonzero(shown(page, "#measured")[..., 3]).tolist() == kept
    expect(page.locator("#reconstruct-status")).to_contain_text(f"From {len(kept)} of 784 pixels")

    assert set(sent(page, lambda: page.locator("#share").fill("80"))) < set(kept)
    expect(page.locator("#percentage")).to_have_text("80%")
    sent(page, lambda: page.click("#reset"))
    expect(page.locator("#percentage")).to_have_text("30%")
    assert len(sent(page, lambda: page.locator("#share").fill("100"))) == 784


def test_a_run_of_slider_steps_is_one_request_and_leaves_no_old_answer_meanwhile(page):
    requests = []
    page.on("request", lambda request: requests.append(request.url))

    def away_and_back():
        page.evaluate("""() => [40, 50, 60, 50, 40, 30].forEach((value) => {
            share.value = value;
            share.dispatchEvent(new Event("input"));
            window.stale ||= reconstructed.getContext("2d").getImageData(0, 0, 28, 28).data.some(Boolean);
        })""")

    sent(page, away_and_back)
    assert (len(requests), page.evaluate("stale")) == (1, False)


def test_with_every_pixel_hidden_the_page_says_so(page):
    drag(page, "#measured", *((x, y) for y in np.linspace(0.01, 0.99, 12) for x in (0.01, 0.99, 0.01)))
    expect(page.locator("#reconstruct-status")).to_contain_text("Every pixel is hidden")
    assert not shown(page, "#reconstructed").any()


def test_a_users_photo_goes_to_the_generator_of_any_size_in_its_own_proportions(page):
    patches = np.random.default_rng(0).integers(256, size=(2, 8, 3), dtype=np.uint8)
    photo = Image.fromarray(patches).resize((1024, 256), Image.Resampling.BICUBIC)
    kept = sent(page, lambda: upload(page, encoded(photo), "#photo"))
    expect(page.locator("#generator")).to_have_value("photo")
    assert len(kept) == pytest.approx(0.3 * 3 * 64 * 256, rel=0.05)
    assert np.abs(shown(page, "#reconstructed")[..., :3] - np.asarray(photo.reduce(4), float)).mean() < 5

    upload(page, b"not a picture", "#photo")
    expect(page.locator("#reconstruct-status")).to_contain_text("cannot read that file")
    assert not shown(page, "#reconstructed").any()
    assert max(sent(page, lambda: page.select_option("#generator", "mnist"))) < 784
