"""What calibration gains, and how well the intervals hold. Each table has one language pair and `cometkiwi`."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import qe_ray
from benchmarks import reporting
from qe_ray.tables.labels import text_codes


def gains(table: pa.Table) -> dict[str, float]:
    """In points. The gains are cross-validated by source; the other measures are on the training rows."""
    calibration = qe_ray.calibrate(table, metric="cometkiwi")
    (width,) = calibration.languages.values()
    rows = qe_ray.evaluate(table, "cometkiwi", calibration=calibration).to_pylist()
    measured, held_out = {row["metric"]: row for row in rows}, width.training["cross_validated"]
    found = {"raw tau_b_all": measured["raw"]["tau_b_all"]}
    found |= {f"{name} gain": held_out[name]["tau_b_all_gain"] for name in ("round", "partition")}
    found |= {f"{name} {key}": measured[name][key] for key in ("spa", "acc_eq") for name in ("raw", "partition")}
    return {name: 100 * value for name, value in found.items()}


def interval_quality(table: pa.Table, splits: int = 8) -> dict[str, float]:
    """90% intervals on the held-out half of the sources, beside the central 90% of the training labels."""
    documents = text_codes(table["doc_id"])
    results = []
    for seed in range(splits):
        in_train = (np.random.default_rng(seed).permutation(documents.max() + 1) % 2 == 0)[documents]
        train = table.filter(in_train)
        calibration = qe_ray.calibrate(train, metric="cometkiwi", k_step=0.2)
        found = qe_ray.intervals(table.filter(~in_train), calibration, metric="cometkiwi")
        human, low, high = (np.asarray(found[name]) for name in ("score", "human_low", "human_high"))
        blind = np.ptp(np.quantile(train["score"], [0.05, 0.95]))
        results.append([100 * ((low <= human) & (human <= high)).mean(), (high - low).mean(), blind])
    return dict(zip(("% covered", "width", "blind width"), np.mean(results, axis=0).tolist(), strict=True))


def read(path: Path) -> pa.Table:
    return pq.read_table(path, columns=["src_lang", "tgt_lang", "doc_id", "tgt_system", "score", "cometkiwi"])


if __name__ == "__main__":
    args = reporting.parser(__doc__).parse_args()
    tables = {path.stem: read(path) for path in args.data}
    reporting.publish(
        [{"data": name} | gains(table) | interval_quality(table) for name, table in tables.items()], args.json
    )
