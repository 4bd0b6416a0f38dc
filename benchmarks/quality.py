"""What calibration and the combination gain, how well the intervals hold, and how long fitting and submitting take.

Each table has one language pair, texts, systems and `cometkiwi`. Its other columns of floats are further metrics.
All measures are × 100.
"""

import json
import sys
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import qe_ray
from benchmarks import reporting
from benchmarks.timing import process, seconds
from qe_ray.tables.columns import with_columns
from qe_ray.tables.labels import numbered

METRIC = "cometkiwi"
FOLDS, FEW_SYSTEMS, DRAWS, MANY_CANDIDATES = 5, 4, 8, 1000
_COLUMNS = ["src_lang", "tgt_lang", "doc_id", "tgt_system", "src_text", "tgt_text", "score", METRIC]


def gains(table: pa.Table, metrics: list[str]) -> dict[str, float]:
    """The raw tau_b_all of the first metric, and the gains over it that `calibrate` cross-validates by source."""
    (width,) = qe_ray.calibrate(table, metric=metrics).languages.values()
    held_out = width.training["cross_validated"]
    variants = ("round", "partition", "combined", "combined-partition")
    results = {"raw": width.training["curve"]["tau_b_all"][0]}
    results |= {f"{variant} gain": held_out[variant]["tau_b_all_gain"] for variant in variants}
    return {name: 100 * value for name, value in results.items()}


def with_every_metric(table: pa.Table) -> dict[str, float]:
    """The cross-validated tau_b_all of all metrics combined, and of the best one alone with `partition`."""
    others = [field.name for field in table.schema if pa.types.is_floating(field.type) and field.name not in _COLUMNS]
    together, alone = gains(table, [METRIC, *others]), [gains(table, [metric]) for metric in (METRIC, *others)]
    return {
        "metrics": len(alone),
        "best partition": max(single["raw"] + single["partition gain"] for single in alone),
        "combined-partition": together["raw"] + together["combined-partition gain"],
    }


def held_out_measures(table: pa.Table) -> dict[str, float]:
    """Each fold of sources is submitted as a table of its own, with a calibration of the other folds."""
    documents = numbered(table["doc_id"])
    folds = (np.random.default_rng(0).permutation(documents.max() + 1) % FOLDS)[documents]
    scores = {variant: np.empty(len(table)) for variant in ("raw", "partition", "combined", "combined-partition")}
    for fold in range(FOLDS):
        calibration = qe_ray.calibrate(table.filter(folds != fold), metric=METRIC, k_step=0.2)
        runs = qe_ray.submit(table.filter(folds == fold), calibration, metric=METRIC)
        for variant, values in scores.items():
            values[folds == fold] = runs[f"contrastive-{variant}"]
    rows = qe_ray.evaluate(table, scores).to_pylist()[: len(scores)]
    return {f"{key} {row['metric']}": 100 * row[key] for key in ("acc_eq", "spa") for row in rows}


def transfer(table: pa.Table, tables: Mapping[str, pa.Table]) -> dict[str, float]:
    """tau_b_all after fitting to the tables that hold other translations: with all systems, and with a few."""
    campaigns = []
    for name, other in tables.items():
        if np.mean(pc.is_in(other["tgt_text"], table["tgt_text"])) < 0.1:
            columns = {side: [table[side][0].as_py()] * len(other) for side in ("src_lang", "tgt_lang")}
            columns |= {ids: [f"{name} {each}" for each in other[ids].to_pylist()] for ids in ("doc_id", "tgt_system")}
            campaigns += with_columns(other.select(_COLUMNS), columns).to_pylist()
    if not campaigns:
        return {}
    calibration = qe_ray.calibrate(campaigns, metric=METRIC, k_step=0.2)

    def measured(rows: pa.Table) -> list[float]:
        evaluation = qe_ray.evaluate(rows, METRIC, calibration=calibration).to_pylist()
        by_variant = {row["metric"]: 100 * row["tau_b_all"] for row in evaluation}
        return [by_variant["partition"], by_variant["combined-partition"]]

    systems = numbered(table["tgt_system"])
    draws = [np.random.default_rng(seed).permutation(systems.max() + 1)[:FEW_SYSTEMS] for seed in range(DRAWS)]
    with_few = np.mean([measured(table.filter(np.isin(systems, drawn))) for drawn in draws], axis=0).tolist()
    names = ["partition", "combined-partition", f"partition of {FEW_SYSTEMS}", f"combined-partition of {FEW_SYSTEMS}"]
    return dict(zip(names, measured(table) + with_few, strict=True))


def timings(table: pa.Table, rows: int, candidates: int | None) -> dict[str, float]:
    """`calibrate` and `submit` as processes, on copies of the table. `candidates` regroups it into larger sources."""
    copies, originals = np.divmod(np.arange(rows), len(table))
    large = table.select(_COLUMNS).take(originals)
    if candidates:
        large = with_columns(large.drop_columns("src_text"), {"doc_id": np.arange(rows) // candidates})
    else:
        large = with_columns(large, {"doc_id": copies * len(table) + numbered(large["doc_id"])})
    with tempfile.TemporaryDirectory() as folder:
        file, calibration = Path(folder, "rows.parquet"), Path(folder, "calibration.json")
        pq.write_table(large, file)
        commands = {"calibrate": ["-o", calibration], "submit": ["--calibration", calibration, "-o", folder]}
        return {
            f"{command} s": seconds(
                partial(process, sys.executable, "-m", "qe_ray", command, file, "-m", METRIC, *options)
            )
            for command, options in commands.items()
        }


def interval_quality(table: pa.Table, splits: int = 8) -> dict[str, float]:
    """90% intervals on the held-out half of the sources, beside the central 90% of the training labels."""
    table, documents = table.drop_columns("tgt_text"), numbered(table["doc_id"])
    results = []
    for seed in range(splits):
        in_train = (np.random.default_rng(seed).permutation(documents.max() + 1) % 2 == 0)[documents]
        train = table.filter(in_train)
        calibration = qe_ray.calibrate(train, metric=METRIC, k_step=0.2)
        bounded = qe_ray.intervals(table.filter(~in_train), calibration, metric=METRIC)
        human, low, high = (np.asarray(bounded[name]) for name in ("score", "human_low", "human_high"))
        blind = np.ptp(np.quantile(train["score"], [0.05, 0.95]))
        results.append([100 * ((low <= human) & (human <= high)).mean(), (high - low).mean(), blind])
    return dict(zip(("% covered", "width", "blind width"), np.mean(results, axis=0).tolist(), strict=True))


def main() -> None:
    parser = reporting.parser(__doc__)
    parser.add_argument(
        "--rows", nargs="+", type=int, help="only time the commands, on this many rows of the first table"
    )
    args = parser.parse_args()
    tables = {path.stem: pq.read_table(path) for path in args.data}
    if args.rows:
        first = next(iter(tables.values()))
        shapes = [(rows, candidates) for candidates in (None, MANY_CANDIDATES) for rows in args.rows]
        timed = [{"rows": rows, "candidates": size} | timings(first, rows, size) for rows, size in shapes]
        reporting.publish(timed, args.json)
        return
    sections = {
        "Gains in tau_b_all with COMETKiwi alone": lambda table: gains(table, [METRIC]),
        "Held-out folds as tables of their own": held_out_measures,
        "tau_b_all with every metric": with_every_metric,
        "tau_b_all when fitted on other campaigns": lambda table: transfer(table, tables),
        "Intervals at level 0.9": interval_quality,
    }
    results = []
    for title, measure in sections.items():
        print(f"\n{title}")
        rows = [{"data": name} | measure(table) for name, table in tables.items()]
        reporting.publish(rows, None)
        results += [{"section": title} | row for row in rows]
    if args.json:
        args.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
