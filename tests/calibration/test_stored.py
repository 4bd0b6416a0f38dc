"""calibration.json: a damaged or senseless one is refused with a message, and a stored one opens for good."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qe_ray
from qe_ray import Calibration, UserError, summaries
from qe_ray.tables.columns import with_columns

STORED = Path(__file__).parents[1] / "stored" / "calibration-2"
TEXT = (STORED / "calibration.json").read_text("utf-8")
GERMAN = {"sigma": 12.0, "k": 0.2, "epsilon": 2.4}
REMOVED = object()


def paths(value, path=()):
    """To every member, and to the first item of every list."""
    yield path
    if isinstance(value, dict):
        for key, member in value.items():
            yield from paths(member, (*path, key))
    elif isinstance(value, list) and value:
        yield from paths(value[0], (*path, 0))


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged") / "calibration.json"


def assert_works_or_is_refused(file):
    try:
        calibration = Calibration.of(file)
        for table in (summaries.widths_table, summaries.weights_table, summaries.gains_table):
            table(calibration)
        runs = qe_ray.submit(STORED / "rows.csv", calibration, metric=["kiwi", "errors"]).drop_columns("pair")
        bounds = qe_ray.intervals(STORED / "rows.csv", calibration, metric="kiwi", level=0.5)
    except UserError:
        return
    assert all(np.isfinite(column).all() for column in (*runs.columns, bounds["human_low"], bounds["human_high"]))


def test_format_2_gives_the_submission_that_it_gave():
    runs = qe_ray.submit(STORED / "rows.csv", STORED / "calibration.json")
    for run in ("primary", "contrastive-combined", "contrastive-combined-partition"):
        np.testing.assert_allclose(runs[run].to_numpy(), np.loadtxt(STORED / f"{run}.all.txt"), rtol=1e-12)


@settings(max_examples=200)
@given(
    st.sampled_from(list(paths(json.loads(TEXT)))[1:]),
    st.sampled_from(
        [REMOVED, None, True, "", "0.2", [], [1], {}, {"a": 1}, 0, -1, 0.5, 1e-320, 1e308, 10**400, np.nan]
    ),
)
def test_any_member_may_be_damaged(file, path, value):
    parent = content = json.loads(TEXT)
    for key in path[:-1]:
        parent = parent[key]
    if value is REMOVED:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    file.write_text(json.dumps(content))
    assert_works_or_is_refused(file)


@given(st.integers(0, len(TEXT) - 1), st.integers(0, 7))
def test_any_bit_may_be_flipped(file, place, bit):
    content = bytearray(TEXT.encode())
    content[place] ^= 1 << bit
    file.write_bytes(content)
    assert_works_or_is_refused(file)


@pytest.mark.parametrize(
    ("languages", "message"),
    [
        ({"de": GERMAN | {"epsilon": 3497}}, "epsilon for de is 3497"),
        ({"de": GERMAN | {"epsilon": 0.024}}, "epsilon for de is 0.024"),
        ({"de": GERMAN | {"epsilon": 3497, "k": 0}}, "would tie nearly all scores"),
        ({"de": GERMAN | {"epsilon": 2400, "k": 200}}, "would tie nearly all scores"),
        ({"de": GERMAN | {"epsilon": "2.4"}}, 'languages.de.epsilon is "2.4"'),
        ({"de": GERMAN | {"epsilon": True}}, "languages.de.epsilon is true"),
        ({"de": None}, "languages.de is null"),
        ({"de_DE": GERMAN, "de_CH": GERMAN}, "both de_DE and de_CH"),
        ({}, "is empty"),
    ],
)
def test_a_calibration_that_cannot_be_meant_is_refused(file, languages, message):
    file.write_text(json.dumps({"format": 1, "languages": languages}))
    with pytest.raises(UserError, match=message):
        Calibration.of(file)


@pytest.mark.parametrize(
    "content", ["", "[]", "[" * 100_000, '{"format": 1, "format": 2}', '{"format": 1}'], ids=range(5)
)
def test_a_file_that_is_no_calibration_is_named(file, content):
    file.write_text(content)
    with pytest.raises(UserError, match=r"calibration\.json is not a usable calibration"):
        Calibration.of(file)


def test_a_file_written_by_hand_in_notepad(file, rated):
    file.write_text(json.dumps({"format": 1, "languages": {"German": GERMAN, "zho_Hans": GERMAN}}), "utf-8-sig")
    expected = np.round(100 * rated["qe_score"].to_numpy() / 2.4) * 2.4
    np.testing.assert_array_equal(qe_ray.submit(rated, file)["primary"].to_numpy(), expected)
    errors = with_columns(rated, {"qe_score": -rated["qe_score"].to_numpy()})
    np.testing.assert_array_equal(
        qe_ray.submit(errors, file, lower_is_better="qe_score")["primary"].to_numpy(), expected
    )
