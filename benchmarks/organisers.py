"""The official measures computed the organisers' way: scipy in a loop, and subset2evaluate's SPA.

As a script it stands in for theirs: python -m benchmarks.organisers ROWS.jsonl SCORES.txt
"""

import json
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.stats import kendalltau


def grouped(rows: Sequence[dict]) -> list[list[int]]:
    groups = defaultdict(list)
    for index, row in enumerate(rows):
        groups[row["doc_id"]].append(index)
    return list(groups.values())


def tau_b(groups: list[list[int]], human: np.ndarray, predictions: np.ndarray) -> float:
    return float(np.nanmean([kendalltau(human[rows], predictions[rows]).statistic for rows in groups if len(rows) > 1]))


def spa(rows: Sequence[dict], groups: list[list[int]], predictions: np.ndarray) -> float:
    from subset2evaluate.evaluate import eval_subset_spa

    systems = sorted({row["tgt_system"] for row in rows})
    latest = [{rows[index]["tgt_system"]: index for index in group} for group in groups]
    items = [
        {"scores": {name: {"human": rows[at[name]]["score"], "metric": predictions[at[name]]} for name in systems}}
        for at in latest
        if len(at) == len(systems)
    ]
    return float(eval_subset_spa(items, items, metric=("human", "metric")))


if __name__ == "__main__":
    table, scores = ([json.loads(line) for line in Path(name).read_bytes().splitlines()] for name in sys.argv[1:])
    by_document, values = grouped(table), np.array(scores)
    print(tau_b(by_document, np.array([row["score"] for row in table]), values), spa(table, by_document, values))
