import base64
import json
import re

import pytest
from playwright.sync_api import expect

from colorfast.audit.report import render
from colorfast.audit.run import failures
from colorfast.bundle.storage import open_bundle
from tests.browser import LAPTOP, PHONE, too_wide


@pytest.fixture
def result():
    return json.loads(open_bundle("mnist").audit_path.read_bytes())


@pytest.fixture
def read(visit, tmp_path):
    def open_page(result, size=LAPTOP):
        (file := tmp_path / "audit.html").write_text(render(result))
        return visit(file.as_uri(), size)

    return open_page


@pytest.mark.parametrize(
    ("least", "verdict", "tone"),
    [
        (90, "passed.*at least 90%", "fine"),
        (99, "failed.*required 99%", "alert"),
        (None, "no minimum", "caution"),
    ],
)
def test_the_page_opens_with_the_verdict_and_the_date(read, result, least, verdict, tone):
    reasons = failures(result, least)
    result["gate"] |= {"passed": not reasons, "min_worst_case": least, "failures": reasons}
    page = read(result, PHONE)
    expect(page.locator(f"#verdict.{tone}")).to_contain_text(re.compile(verdict, re.DOTALL))
    expect(page.locator("#verdict")).to_be_in_viewport(ratio=1)
    expect(page.get_by_text(result["date"])).to_be_in_viewport()


@pytest.mark.parametrize("size", [PHONE, {"width": 880, "height": 600}])
def test_every_figure_is_on_the_screen_and_large_enough_to_read(read, result, size):
    result["classes"][0]["label"] = "unbroken" * 20
    page = read(result, size)
    assert too_wide(page) == []
    svg = base64.b64decode(page.get_attribute(".plot", "src").partition(",")[2]).decode()
    scale = page.locator(".plot").bounding_box()["width"] / float(re.search(r'viewBox="0 0 ([\d.]+)', svg)[1])
    assert scale * min(map(float, re.findall(r"font[^;]*?([\d.]+)px", svg))) > 10
    cell = page.locator("tr", has_text="APGD-CE").locator("td").nth(3)
    heading = cell.evaluate("cell => getComputedStyle(cell, '::before').content")
    assert heading == ('"Accuracy left"' if size == PHONE else "none")


def test_each_bar_says_how_many_images_it_is_of(read, result):
    result["classes"][3] |= {"clean": 50.0, "images": 40, "worst_case": 75.0, "attacked_images": 4}
    page = read(result)
    weakest = page.locator(".bars div").first
    expect(weakest).to_contain_text(re.compile("3.*50.0% of 40.*75.0% of 4", re.DOTALL))
    bar, track = (weakest.locator(part).last.bounding_box()["width"] for part in ("i", ".track"))
    assert bar / track == pytest.approx(0.75, abs=0.01)
    expect(page.locator("body")).to_contain_text("its worst case can stand above its clean accuracy")


def test_the_sentences_follow_the_figures(read, result):
    summary = result["summary"]
    result["guide_alone"] |= {"clean": summary["clean"] - 1, "worst_case": summary["worst_case"] + 2}
    text = read(result).inner_text("body")
    assert "raises clean accuracy by 1.00 points, and lowers the worst case by 2.00" in text
    assert "curve ends at 0" in text and "best possible attack" in text

    result["guide_alone"] |= {"clean": summary["clean"] + 1, "worst_case": summary["worst_case"]}
    result["radii"]["points"][-1]["worst_case"] = 25.0
    summary["broken_certificates"] = 1
    text = read(result).inner_text("body")
    assert "lowers clean accuracy by 1.00 points, and leaves the worst case as it is" in text
    assert "leaves 25.0% there" in text and "best possible attack" not in text

    result["defense"]["key"], summary["broken_certificates"] = "hardened", 0
    text = read(result).inner_text("body")
    assert "gives no certificates" in text and "Certified" not in text
