import unicodedata

import numpy as np
import pyarrow as pa
import pytest
from scipy import optimize, special

import qe_ray
from qe_ray import UserError
from qe_ray.calibration.combination import fit_combination, ordered_pairs
from qe_ray.calibration.features import Feature
from qe_ray.tables.columns import with_columns

METRICS = ["kiwi", "errors"]


def campaign(seed, sources=150, systems="abcde"):
    """Two noisy views of one quality, which also decides how many words of a translation are wrong."""
    generator, rows = np.random.default_rng(seed), []
    for source in range(sources):
        words = [f"w{number}" for number in generator.integers(9999, size=8)]
        for rank, system in enumerate(systems):
            quality = generator.normal(0.7 - 0.03 * rank, 0.1)
            text = " ".join(word if generator.random() < quality else f"x{generator.integers(9999)}" for word in words)
            labels = {"src_lang": "en", "tgt_lang": "de", "doc_id": source, "tgt_system": system, "tgt_text": text}
            metrics = {"kiwi": generator.normal(quality, 0.15), "errors": generator.normal(25 * (1 - quality), 3)}
            rows.append(labels | metrics | {"score": round(100 * quality)})
    return pa.Table.from_pylist(rows)


@pytest.fixture(scope="module")
def calibration():
    return qe_ray.calibrate(campaign(0), metric=METRICS, lower_is_better="errors", k_step=0.1)


@pytest.fixture(scope="module")
def unseen():
    return campaign(1, systems="wxyz")


def combined(table, calibration, **options):
    return qe_ray.submit(table, calibration, **options)["contrastive-combined"].to_numpy()


def test_weights_are_those_of_a_penalised_logistic_regression():
    generator, sources = np.random.default_rng(0), np.repeat(np.arange(100), 2)
    values = generator.normal(size=(2, 200))
    human = values[0] - 0.5 * values[1] + generator.normal(size=200)
    fitted = fit_combination({Feature("score", 0): values[0], Feature("length"): values[1]}, human, sources, 1, [1])
    leads = (values[:, ::2] - values[:, 1::2]) * np.sign(human[::2] - human[1::2]) / values.std(1)[:, None]
    penalty = 0.003 + 2 / 100  # as docs/combination.md gives it
    best = optimize.minimize(
        lambda weights: -special.log_expit(weights @ leads).mean() + penalty * weights @ weights, [0, 0]
    )
    assert [term.weight for term in fitted.terms.values()] == pytest.approx(best.x, abs=1e-3)


@pytest.mark.parametrize(("size", "expected"), [(1, 0), (2, 1), (5, 10), (16, 120), (17, 136), (1000, 8000)])
def test_a_small_source_gives_every_pair_once_and_a_large_one_few(size, expected):
    human = np.arange(2 * size)
    preferred, other = ordered_pairs(human, human % 2)
    assert len(set(zip(preferred, other, strict=True))) == len(preferred) == 2 * expected
    assert (preferred > other).all()
    assert (preferred % 2 == other % 2).all()


@pytest.mark.parametrize("letter", ["ü", "ệ", "й", "ガ", "한"])
def test_a_system_that_saved_split_accents_scores_the_same(calibration, unseen, letter):
    def saved_in(form):
        rows = unseen.to_pylist()
        for row in rows:
            text = row["tgt_text"].replace("w", letter)
            row["tgt_text"] = unicodedata.normalize(form, text) if row["tgt_system"] == "w" else text
        return pa.Table.from_pylist(rows)

    np.testing.assert_array_equal(combined(saved_in("NFD"), calibration), combined(saved_in("NFC"), calibration))


def test_orders_unseen_systems_better_than_either_metric(calibration, unseen):
    rows = {row["metric"]: row for row in qe_ray.evaluate(unseen, calibration=calibration).to_pylist()}
    alone = qe_ray.evaluate(unseen, METRICS, lower_is_better="errors")
    assert rows["combined"]["acc_eq"] > max(alone["acc_eq"].to_pylist())
    assert rows["combined-partition"]["tau_b_all"] > rows["combined"]["tau_b_all"]


def test_keeps_each_sources_mean_and_ignores_human_scores(calibration, unseen):
    values = combined(unseen.drop_columns("score"), calibration)
    np.testing.assert_allclose(values.reshape(-1, 4).mean(1), 100 * unseen["kiwi"].to_numpy().reshape(-1, 4).mean(1))
    np.testing.assert_array_equal(values, combined(unseen, calibration))


def test_the_order_of_rows_and_of_metrics_does_not_matter(calibration, unseen):
    order = np.random.default_rng(0).permutation(len(unseen))
    shuffled = combined(unseen.take(order), calibration, metric=METRICS[::-1])
    np.testing.assert_allclose(shuffled, combined(unseen, calibration)[order])


def test_equal_translations_tie_and_missing_ones_do_not(calibration, unseen):
    texts = ["same", "same", None, None, *unseen["tgt_text"].to_pylist()[4:]]
    values = combined(with_columns(unseen, {"tgt_text": texts}), calibration)
    assert values[0] == values[1]
    assert values[2] != values[3]


def test_a_source_with_one_translation_keeps_its_score(calibration, unseen):
    single = unseen.take(np.arange(0, len(unseen), 4))
    np.testing.assert_allclose(combined(single, calibration), 100 * single["kiwi"].to_numpy())


def test_held_out_gain_of_noise_is_none():
    table, generator = campaign(2, sources=40), np.random.default_rng(0)
    gains = []
    for _ in range(6):
        metrics = {f"noise{number}": generator.random(len(table)) for number in range(8)}
        fitted = qe_ray.calibrate(table.drop_columns(["tgt_text", "tgt_system"]), metric=metrics, k_step=0.2)
        gains.append(fitted.languages["de"].training["cross_validated"]["combined"]["tau_b_all_gain"])
    assert abs(np.mean(gains)) < 0.08  # measured on the training rows, the gain would be about 0.25


@pytest.mark.parametrize("column", ["tgt_text", "tgt_system"])
def test_a_missing_column_is_left_out_of_the_fit_and_refused_afterwards(calibration, unseen, column):
    lacking = unseen.drop_columns(column)
    with pytest.raises(UserError, match=f"has no column {column}.*--no-combination"):
        qe_ray.submit(lacking, calibration)
    plain = qe_ray.submit(lacking.drop_columns("errors"), calibration, combination=False)
    assert plain["primary"] == qe_ray.submit(unseen, calibration)["primary"]
    assert "contrastive-combined" not in plain.column_names
    assert len(combined(lacking, qe_ray.calibrate(lacking, metric="kiwi", k_step=0.2))) == len(unseen)


def test_without_a_combination_the_ties_are_the_same(unseen):
    full, plain = (qe_ray.calibrate(unseen, metric="kiwi", k_step=0.1, combination=wanted) for wanted in (True, False))
    assert full.combinations and not plain.combinations
    assert qe_ray.submit(unseen, plain) == qe_ray.submit(unseen, full, combination=False)


def test_documents_of_one_system_get_ties_but_no_combination(unseen):
    table = with_columns(unseen, {"src_text": [f"sentence {row}" for row in range(len(unseen))]})
    fitted = qe_ray.calibrate(table, metric=METRICS, lower_is_better="errors", k_step=0.2)
    assert "contrastive-combined" not in qe_ray.submit(table, fitted, metric="kiwi").column_names
    with pytest.raises(UserError, match="--primary combined needs a combination"):
        qe_ray.submit(table, fitted, primary="combined")


def test_every_metric_is_needed_on_its_own_scale(calibration, unseen):
    with pytest.raises(UserError, match=r"combines 2 metrics.*Pass -m kiwi errors"):
        qe_ray.submit(unseen, calibration, metric="kiwi")
    with pytest.raises(UserError, match="errors is on another scale"):
        qe_ray.submit(with_columns(unseen, {"errors": unseen["errors"].to_numpy() / 25}), calibration)


def test_command_line_shows_weights_and_can_leave_out_the_system(cli, unseen, tmp_path):
    unseen.to_pandas().to_csv(table := tmp_path / "rows.csv", index=False)
    arguments = ("calibrate", table, "-m", "kiwi", "--k-step", 0.2, "-o", file := tmp_path / "c.json")
    assert "system mean" in cli(*arguments)[1]
    output = cli(*arguments, "--no-system-mean")[1]
    assert "agreement" in output
    assert "system" not in output
    assert cli("submit", table, "--calibration", file, "--primary", "combined", "-o", tmp_path)[0] == 0
    np.testing.assert_array_equal(np.loadtxt(tmp_path / "primary.all.txt"), combined(unseen, file))
