"""The pages in headless Chromium."""

import os
import shutil
from contextlib import contextmanager

import pytest

import qe_ray
from qe_ray.tables.columns import with_columns

HOSTILE = '<img src=x onerror="document.title=1"></td></svg><script>document.title=2</script>$\\x$'


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
        )


@contextmanager
def opened(browser, path):
    """Without the page's own content policy, so that escaping alone must hold."""
    page, asked = browser.new_page(offline=True, bypass_csp=True), []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(path.as_uri())
    yield page
    assert asked == [path.as_uri()]
    assert page.title().startswith("qe-ray")
    assert page.locator("img, script").count() == 0
    assert all(chart.bounding_box()["height"] > 80 for chart in page.locator(".charts > svg").all())
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.fixture(scope="module")
def hostile(rated):
    span = {"start": 2, "end": 8, "text": "<img s", "severity": "major", "confidence": 0.5}
    systems = [HOSTILE if name == "a" else name for name in rated["tgt_system"].to_pylist()]
    rows = len(rated)
    changes = {"tgt_system": systems, "tgt_text": ["🌞好" + HOSTILE] * rows, "error_spans": [[span]] * rows}
    return with_columns(rated, changes | {"flags": [["truncated"]] * 7 + [[]] * (rows - 7)})


def section(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title))


def test_evaluation_report(browser, hostile, tmp_path):
    found = qe_ray.evaluate(hostile, calibration=qe_ray.calibrate(hostile), report=tmp_path / "report.html")
    with opened(browser, tmp_path / "report.html") as page:
        first_row = section(page, "Variants against raw").locator("tr").nth(1).locator("td").all_inner_texts()
        assert first_row[:3] == ["en-de", "raw", f"{100 * found['tau_b'][0].as_py():.1f}"]
        for title in ("Ablation", "across k", "Spread within groups", "Calibration on the training data"):
            assert section(page, title).locator("td").count() > 5
        assert section(page, "across k").locator("svg").count() == 2
        assert section(page, "Score distributions").locator("svg").count() == 4
        assert HOSTILE in section(page, "System ranking").inner_text()
        assert "truncated\t7" in section(page, "Flags").inner_text()
        assert set(section(page, "Worst segments").locator("mark").all_inner_texts()) == {"<img s"}


def test_comparison_report(browser, hostile, tmp_path):
    qe_ray.compare(hostile, report=tmp_path / "page.html", bands=(0.4, 0.6, 0.9), systems=[HOSTILE, "d"])
    with opened(browser, tmp_path / "page.html") as page:
        assert "≥ 0.9" in section(page, "Quality bands").text_content()
        assert section(page, "By source length: en-de").locator("tr").count() == 5
        differences = section(page, "Largest differences: en-de")
        assert differences.locator("th").all_inner_texts()[2:] == [HOSTILE, "d"]
        assert differences.locator("tr").count() == 11
