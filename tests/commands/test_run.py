import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import qe_ray
from qe_ray import UserError
from qe_ray.models.comet import published
from qe_ray.models.registry import open_model
from qe_ray.options import OPEN_MODEL, ModelOptions
from qe_ray.tables.columns import with_columns
from tests.helpers import Checksum, Length, isolated_or_skip


@pytest.fixture
def rated(rated):
    return rated.drop_columns("qe_score")


@pytest.fixture
def splits(sample):
    return {split: sample / f"{split}.jsonl" for split in ("train", "dev", "test")}


@pytest.fixture
def counted(tmp_path):
    return Checksum(log=tmp_path / "calls")


def listing(folder):
    return {path.name for path in folder.iterdir() if not path.name.startswith(".")}


def test_run_writes_everything_and_agrees_with_the_single_commands(model, splits, tmp_path):
    result = qe_ray.run(**splits, model=model, output=tmp_path)
    tables = {"train.parquet", "dev.parquet", "test.parquet"}
    assert listing(tmp_path) == tables | {"parts", "submission", "report.html"} | {
        f"{name}.json" for name in ("calibration", "evaluation", "run")
    }
    assert result.calibration == qe_ray.calibrate(tmp_path / "train.parquet")
    assert result.submission == qe_ray.submit(tmp_path / "test.parquet", tmp_path / "calibration.json")
    raw = json.loads((tmp_path / "evaluation.json").read_text())["raw"]["average"]
    assert raw["tau_b"] == qe_ray.evaluate(tmp_path / "dev.parquet")["tau_b"][-1].as_py()
    record = json.loads((tmp_path / "run.json").read_text())
    (actor,) = record["actors"]
    assert actor["tokens_per_second"] > actor["pairs_per_second"] > 0
    assert (record["format"], record["counts"]["rows"], actor["pairs"]) == (2, 240, record["counts"]["distinct_pairs"])


def test_several_models_are_combined_and_the_first_is_submitted(model, splits, tmp_path):
    result = qe_ray.run(**splits, model={"length": Length(), "kiwi": model}, output=tmp_path)
    lengths = pq.read_table(tmp_path / "test.parquet")["length"].to_numpy()
    np.testing.assert_array_equal(result.submission["contrastive-raw"], -100 * lengths)  # lower is better
    assert [metric.column for metric in result.calibration.metrics] == list(result.record["signatures"])
    assert (tmp_path / "submission" / "contrastive-combined-partition.en-zh.txt").exists()


def test_the_record_has_the_versions_of_the_libraries_that_a_model_names(splits, tmp_path):
    model = Checksum()
    model.libraries = ("pytest", "not-installed-here")
    versions = qe_ray.run(**splits, model=model, output=tmp_path).record["versions"]
    assert (versions["pytest"], versions["not-installed-here"]) == (pytest.__version__, None)


def test_repeated_splits_add_up_and_are_read_once(cli, model, rated, tmp_path):
    for code in ("de", "zh"):
        pq.write_table(rated.filter(pc.field("tgt_lang") == code)[:40], tmp_path / f"{code}.parquet")
    tables = [
        word
        for split in ("--train", "--test")
        for code in ("de", "zh")
        for word in (split, tmp_path / f"{code}.parquet")
    ]
    code, _, errors = cli("run", *tables, "--model", "tests.helpers:Checksum", "-o", tmp_path / "out")
    assert (code, errors.count("de.parquet: 40 rows")) == (0, 2)
    assert {"primary.en-de.txt", "primary.en-zh.txt"} <= listing(tmp_path / "out" / "submission")


def test_the_model_is_checked_before_a_table_is_read(tmp_path):
    with pytest.raises(UserError, match="no model at"):
        qe_ray.run(train=tmp_path / "absent.csv", model=tmp_path / "absent", output=tmp_path)


def test_training_rows_in_other_languages_are_not_scored(model, rated, counted, tmp_path):
    german = rated.filter(pc.field("tgt_lang") == "de")
    result = qe_ray.run(train=rated, test=german, model=counted, output=tmp_path / "out")
    assert sum(rows for *_, rows in counted.calls()) == len(german)
    assert list(result.calibration.languages) == ["de"]
    assert result.record["inputs"]["train"]["skipped"] == len(german)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows: {"test": with_columns(rows, {"tgt_lang": ["fr"] * len(rows)})}, "no human scores for .* fr"),
        (lambda rows: {"test": rows.drop_columns("tgt_text")}, "no column tgt_text"),
        (lambda rows: {"dev": rows.drop_columns("score")}, "no column score"),
        (lambda rows: {"train": rows[:1]}, "nothing to rank"),
        (lambda rows: {"test": with_columns(rows, {"src_text": [None] * len(rows)})}, "src_text is empty in 480 of"),
        (lambda rows: {"test": with_columns(rows, {"flags": ["mine"] * len(rows)})}, "would overwrite: flags"),
        (lambda rows: {"lower_is_better": "absent"}, "names absent"),
        (lambda rows: {"test": with_columns(rows[:2], {"src_text": ["", "x" * 1_000_001]})}, "row 2: src_text is over"),
        (lambda rows: {"test": rows, "calibration": "paper", "train": None}, "paper's widths are for"),
        (lambda rows: {"primary": "best"}, "unknown"),
    ],
)
def test_bad_input_is_refused_before_scoring(model, rated, counted, tmp_path, spoil, message):
    with pytest.raises(UserError, match=message):
        qe_ray.run(**{"train": rated} | spoil(rated), model=counted, output=tmp_path / "out")
    assert not counted.calls()


def test_calibration_of_another_model_or_scale_is_refused_early(model, other_model, rated, counted, tmp_path):
    fitted = qe_ray.run(train=rated, model=other_model, output=tmp_path / "first").calibration
    job = {"test": rated, "model": counted, "output": tmp_path / "out"}
    with pytest.raises(UserError, match="fitted to another model"):
        qe_ray.run(calibration=fitted, **job)
    assert not counted.calls()
    with pytest.raises(UserError, match="another scale"):
        qe_ray.run(calibration=qe_ray.calibrate(rated, metric="score"), **job)
    assert sum(rows for *_, rows in counted.calls()) == 48


def test_rerun_leaves_no_stale_file_and_keeps_the_users(model, splits, tmp_path):
    qe_ray.run(**splits, model=model, output=tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    fitted = (tmp_path / "calibration.json").read_bytes()
    result = qe_ray.run(calibration=tmp_path / "calibration.json", dev=splits["dev"], model=model, output=tmp_path)
    assert result.record["counts"]["scored_pairs"] == 0
    assert not listing(tmp_path) & {"train.parquet", "test.parquet"}
    assert not listing(tmp_path / "submission")
    assert (tmp_path / "calibration.json").read_bytes() == fitted
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_failed_rerun_leaves_no_submission_to_send_by_mistake(model, rated, tmp_path):
    job = {"train": rated, "model": Checksum(), "output": tmp_path}
    qe_ray.run(test=rated, **job)
    with pytest.raises(UserError, match="row 2 cannot be scored"):
        qe_ray.run(test=with_columns(rated[:2], {"tgt_text": ["fine", "NAN"]}), **job)
    assert not listing(tmp_path / "submission")
    assert "run.json" not in listing(tmp_path)


def test_input_is_never_overwritten(model, rated, tmp_path):
    pq.write_table(rated, tmp_path / "train.parquet")
    (tmp_path / "link").symlink_to(tmp_path)
    with pytest.raises(UserError, match="is an input"):
        qe_ray.run(train=tmp_path / "train.parquet", model=model, output=tmp_path / "link")
    with pytest.raises(UserError, match="is an input"):
        qe_ray.rerank(tmp_path / "train.parquet", tmp_path / "train.parquet", metric="score")
    assert pq.read_table(tmp_path / "train.parquet") == rated


def test_copy_of_cometkiwi_22_is_known_by_its_scores(model, rated, tmp_path, monkeypatch):
    says = qe_ray.Scorer(model, device="cpu").score([published.SOURCE] * 3, list(published.SCORES))
    monkeypatch.setattr(published, "SCORES", dict(zip(published.SCORES, says, strict=True)))
    copy = shutil.copytree(model, tmp_path / "copy")
    result = qe_ray.run(calibration="paper", test=rated.drop_columns("score"), model=copy, output=tmp_path / "out")
    assert result.calibration.languages["de"].epsilon == 3.497
    assert "contrastive-shared" not in result.submission.column_names


def test_demo_runs_on_ray_and_keeps_to_loopback(tmp_path):
    """Traces every socket call, without the suite's own precautions: it fails on a Ray that evades ours."""
    if not shutil.which("strace") and not os.environ.get("CI"):
        pytest.skip("needs strace")
    isolated = isolated_or_skip()
    open_model(OPEN_MODEL, ModelOptions())  # into the cache
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "AWS_"))}
    trace = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=bind,connect,sendto", "-o", tmp_path / "trace"]
    done = subprocess.run(
        [*isolated, *trace, sys.executable, "-m", "qe_ray", "demo", "-o", tmp_path / "out"],
        env=variables | {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)},  # too long for Ray's sockets
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    addresses = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', (tmp_path / "trace").read_text()))
    assert {"127.0.0.1"} <= addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert "not COMETKiwi" in done.stdout
    assert "model-labelled" in done.stdout
    assert done.stdout.splitlines()[-1].strip().startswith("qe-ray run")
    assert "1 Ray actor" in done.stderr
    assert not re.search(r"INFO|WARN|pid=|\x1b", done.stdout + done.stderr)
    assert json.loads((tmp_path / "out" / "evaluation.json").read_text())["raw"]["average"]["tau_b"] > 0.2
    assert np.loadtxt(tmp_path / "out" / "submission" / "primary.all.txt").shape == (48,)
