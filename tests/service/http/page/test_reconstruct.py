import numpy as np
import pytest
from playwright.sync_api import expect

from tests.service.http.page.support import drag, settle, shown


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
