"""The pages in headless Chromium."""

import json
import os
import shutil
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import qe_ray
from qe_ray.report.evaluation import write_unlabelled_report
from qe_ray.tables.columns import with_columns
from qe_ray.tables.locations import Location
from tests.decisions.test_comparison import UNEVEN, with_faults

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
    changes = {
        "tgt_system": systems,
        "tgt_text": [f"🌞好{HOSTILE} {row}" for row in range(rows)],
        "error_spans": [[span]] * rows,
    }
    return with_columns(rated, changes | {"flags": [["truncated"]] * 7 + [[]] * (rows - 7)})


def section(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title))


def test_evaluation_report(browser, hostile, tmp_path):
    calibration = qe_ray.calibrate(hostile)
    evaluation = qe_ray.evaluate(hostile, calibration=calibration, report=tmp_path / "report.html")
    with opened(browser, tmp_path / "report.html") as page:
        first_row = section(page, "Order within each group").locator("tr").nth(1).locator("td").all_inner_texts()
        assert first_row[:3] == ["en-de", "raw", f"{100 * evaluation['tau_b'][0].as_py():.1f}"]
        for title in ("Ablation", "across k", "Spread within groups", "Calibration on the training data"):
            assert section(page, title).locator("td").count() > 5
        weights = rows_of(section(page, "Feature weights"))
        assert [row[2] for row in weights] == [
            f"{term.weight:+z.2f}" for term in calibration.combinations["de"].terms.values()
        ]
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


def rows_of(locator):
    return [row.locator("td").all_inner_texts() for row in locator.locator("tr").all()[1:]]


@pytest.mark.parametrize(
    ("table", "order"), [(UNEVEN, ["whole", "partial"]), (with_faults(20, "copy"), ["honest", "cheat"])]
)
def test_both_reports_rank_alike(browser, tmp_path, table, order):
    if isinstance(table, dict):
        table = table | {"src_lang": ["en"] * 40, "doc_id": list(range(20)) * 2, "score": table["qe_score"]}
    for command, title in ((qe_ray.compare, "Ranking"), (qe_ray.evaluate, "System ranking")):
        command(table, report=tmp_path / "page.html", src_lang="en", tgt_lang="de")
        with opened(browser, tmp_path / "page.html") as page:
            assert [row[2] for row in rows_of(section(page, title))] == order
            assert ("cheat is not ranked" in section(page, title).inner_text()) == ("cheat" in order)


TWO_SYSTEMS = {
    "doc_id": [1, 1, 2, 2],
    "src_text": ["The dog sleeps.", "The dog sleeps.", "I like tea.", "I like tea."],
    "tgt_text": ["Der Hund schläft.", "Der Kater schläft tief.", "我喜欢茶。", "我讨厌茶。"],
    "tgt_system": ["out/good.de", "out/bad.de"] * 2,
    "judge": [0.0, 6, 0, 5],
}
JUDGED = [
    [],
    [{"start": 4, "end": 9, "severity": "major", "category": "mistranslation"}, {"severity": "Minor", "text": "so"}],
    None,
    [{"start": 1, "end": 3, "severity": "major", "category": "mistranslation"}],
]


@pytest.mark.parametrize("spans", [JUDGED, [json.dumps(row) if row else "" for row in JUDGED]], ids=["lists", "text"])
def test_the_report_says_why_a_system_loses(browser, tmp_path, spans):
    words = [{"start": 0, "end": 3, "weight": -2.0}, {"start": 4, "end": 9, "weight": 6.0}]
    table = TWO_SYSTEMS | {"judge_error_spans": spans, "word_scores": [None, words, [], None]}
    qe_ray.compare(table, "judge", lower_is_better="judge", systems=["good", "bad.de"], report=tmp_path / "page.html")
    with opened(browser, tmp_path / "page.html") as page:
        differences = section(page, "Largest differences")
        assert differences.locator("b").all_inner_texts() == ["Hund", "Kater", "tief", "喜欢", "讨厌"]
        assert differences.locator("mark.major").all_inner_texts() == ["Kater", "讨厌"]
        assert differences.locator(".error").all_inner_texts() == ["minor so"]
        assert differences.locator(".word").all_inner_texts() == ["Kater"]
        assert rows_of(section(page, "Errors by severity")) == [
            ["all", "good", "0.0", "0.0", ""],
            ["all", "bad", "100.0", "50.0", "mistranslation"],
        ]
        assert rows_of(section(page, "Each two systems")) == [["1", "good", "", "-5.500"], ["2", "bad", "+5.500", ""]]


def test_the_matrix_colours_significant_differences(browser, rated, tmp_path):
    tests = qe_ray.compare(rated, report=tmp_path / "page.html").tests.to_pylist()
    clear = [f"{test['difference']:+.3f}" for test in tests if test["pair"] == "en-de" and test["p_value"] < 0.05]
    with opened(browser, tmp_path / "page.html") as page:
        matrix = section(page, "Each two systems: en-de")
        assert matrix.locator(".better").all_inner_texts() == clear
        assert 0 < len(clear) == matrix.locator(".worse").count() < 6


@pytest.mark.parametrize(
    "value",
    [
        "some words",
        '{"a": 1}',
        "[1, 2]",
        7,
        [[0, 3]],
        ["major"],
        {"start": 0},
        [{"from": 0}],
        [{"start": "x", "end": [1], "severity": 3, "weight": "heavy"}],
        [{"start": -5, "end": 10**9, "severity": None, "weight": float("nan")}, None],
    ],
    ids=str,
)
def test_columns_of_another_shape_do_not_stop_a_report(tmp_path, value):
    foreign = dict.fromkeys(["error_spans", "flags", "word_scores"], [value] * 4)
    table = pa.table(TWO_SYSTEMS | foreign | {"qe_score": [0.9, 0.2, 0.8, 0.3], "score": [90, 20, 80, 30]})
    for command in (qe_ray.compare, qe_ray.evaluate):
        command(table, report=tmp_path / "page.html", src_lang="en", tgt_lang="de")
        assert "schläft" in (tmp_path / "page.html").read_text()


def test_a_table_with_only_scores_gets_a_report(browser, tmp_path):
    table = {"errors": [1.0, 2, 3, 4], "score": [90, 70, 50, 30]}
    qe_ray.evaluate(table, "errors", lower_is_better="errors", report=tmp_path / "page.html")
    with opened(browser, tmp_path / "page.html") as page:
        assert rows_of(section(page, "Correlation over all rows")) == [["all", "errors", "100.0", "100.0", "100.0"]]
        assert section(page, "across k").count() == 0


def test_the_report_of_a_job_without_human_scores_passes_over_unscored_rows(browser, rated, tmp_path):
    table = with_columns(rated, {"qe_score": [None, *rated["qe_score"].to_pylist()[1:]]}).drop_columns("score")
    pq.write_table(table, tmp_path / "test.parquet")
    write_unlabelled_report(
        Location.of(tmp_path / "page.html"), str(tmp_path / "test.parquet"), qe_ray.calibrate(rated)
    )
    with opened(browser, tmp_path / "page.html") as page:
        assert rows_of(section(page, "System ranking"))[0][:4] == ["en-de", "1", "a", "119"]
        assert ["unscored", "1"] in rows_of(section(page, "Flags"))
