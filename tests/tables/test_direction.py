import numpy as np
import pyarrow.parquet as pq
import pytest

import qe_ray
from qe_ray import UserError
from qe_ray.options import ReadOptions
from qe_ray.tables.direction import runs_against_humans
from qe_ray.tables.inputs import Input
from qe_ray.tables.loaded import LoadedTable

ERRORS = {
    "doc_id": np.repeat(range(3), 3),
    "tgt_text": ["good", "fair", "bad"] * 3,
    "score": [90, 65, 40, 89, 64, 39, 88, 63, 38],
    "errors": [1, 10, 19, 1.1, 10.1, 19.1, 1.2, 10.2, 19.2],
}


def picked(**options):
    return set(qe_ray.rerank(ERRORS, metric="errors", **options)["tgt_text"].to_pylist())


def load(table, metrics):
    return LoadedTable.read(Input.of(table, ReadOptions()), metrics, everything=True, allow_null=True)


def test_a_reversed_metric_is_refused_until_its_direction_is_stated():
    with pytest.raises(
        UserError, match=r"--lower-is-better errors.*--lower-is-better score.*--higher-is-better errors"
    ):
        picked()
    with pytest.raises(UserError, match="runs against the human scores"):
        qe_ray.filter(ERRORS, metric="errors", top=0.5)
    assert picked(lower_is_better="errors") == {"good"}
    assert picked(lower_is_better=["score"]) == picked(higher_is_better=["Errors"]) == {"bad"}


def test_a_direction_that_cannot_be_meant_is_refused():
    with pytest.raises(UserError, match=r"names erors.*Choose from: errors, score"):
        picked(lower_is_better="erors")
    with pytest.raises(UserError, match="Give one of them"):
        picked(lower_is_better="errors", higher_is_better="errors")


@pytest.mark.parametrize(("sources", "systems"), [(3, 3), (10, 4), (200, 4), (50, 1)])
def test_noise_passes_and_a_reversal_does_not(sources, systems):
    generator, rows = np.random.default_rng(0), sources * systems
    human = generator.normal(size=rows)
    metrics = {f"noise{number}": generator.normal(size=rows) for number in range(50)}
    metrics |= {"constant": np.ones(rows), "reversed": generator.normal(-human, 0.05)}
    loaded = load({"doc_id": np.arange(rows) // systems, "score": human}, metrics)
    assert [metric.name for metric in loaded.metrics if runs_against_humans(loaded, metric)] == ["reversed"]


def test_every_published_metric_passes_and_fails_when_negated(shared_data):
    for name in ("iwslt23_acl_ende_asr", "wmt23_ende_mqm", "wmt23_zhen_dasqm"):
        file = shared_data / f"{name}.parquet"
        names = [column for column in pq.read_schema(file).names if "comet" in column or "mqm" in column]
        loaded = load(file, names)
        negated = loaded.directed(lower_is_better=names)
        assert not any(runs_against_humans(loaded, metric) for metric in loaded.metrics)
        assert all(runs_against_humans(negated, metric) for metric in negated.metrics)
