"""The ε sweep, the measures and `evaluate` as a process, beside the organisers' way.

Each table has one language pair and a `cometkiwi` column. Needs: pip install --no-deps subset2evaluate
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks import organisers, reporting
from benchmarks.timing import in_turns, process
from qe_ray.calibration.variants import Grid, bucket
from qe_ray.evaluation.spa import system_measures
from qe_ray.evaluation.tau import HumanRanks
from qe_ray.options import ReadOptions
from qe_ray.tables.inputs import Input
from qe_ray.tables.loaded import LABELLED, LoadedTable


def measure(path: Path, scratch: Path) -> list[dict]:
    loaded = LoadedTable.read(Input.of(path, ReadOptions()), "cometkiwi", LABELLED, ("tgt_system",))
    rows, scores, human = pq.read_table(path).to_pylist(), 100 * loaded.metric.values, loaded.human
    groups, widths = organisers.grouped(rows), np.array(Grid().ks) * scores.std()
    table, file = scratch / "rows.jsonl", scratch / "scores.txt"
    table.write_text("".join(json.dumps(row) + "\n" for row in rows))
    np.savetxt(file, scores)
    contests = {
        "81-point sweep": (
            lambda: HumanRanks(loaded.groups, human).sweep(scores, widths).means()["tau_b"],
            lambda: [organisers.tau_b(groups, human, bucket(scores, width)) for width in widths],
        ),
        "tau_b": (
            lambda: HumanRanks(loaded.groups, human).taus(scores).means()["tau_b"],
            lambda: organisers.tau_b(groups, human, scores),
        ),
        "spa": (
            lambda: system_measures(loaded.groups, loaded.systems, human, [scores]),
            lambda: organisers.spa(rows, groups, scores),
        ),
        "evaluate, as a process": (
            lambda: process(sys.executable, "-m", "qe_ray", "evaluate", table, "-m", file),
            lambda: process(sys.executable, "-m", "benchmarks.organisers", table, file),
        ),
    }
    results = []
    for name, contenders in contests.items():
        ours, theirs = in_turns(*contenders)
        results.append(
            {"data": path.stem, "what": name, "ours ms": 1e3 * ours, "theirs ms": 1e3 * theirs, "ratio": theirs / ours}
        )
    return results


if __name__ == "__main__":
    args = reporting.parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        reporting.publish([row for path in args.data for row in measure(path, Path(folder))], args.json)
