"""What `--long split` does to τ_b, and whether a lost or nonsensical tail then lowers the score.

Each table holds paragraphs with human scores. The damage replaces or removes the last quarter of a translation.
"""

from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

import qe_ray
from benchmarks import reporting
from qe_ray.options import LONG_ROWS, OPEN_MODEL

_NONSENSE = "Die Kartoffel singt im Winter blaue Steuererklärungen. "
_DAMAGED_ROWS = 200


def measure(path: Path, model: str) -> list[dict]:
    table = pq.read_table(path)
    scorers = {long: qe_ray.Scorer(model, long=long) for long in LONG_ROWS}
    cut = scorers["cut"].predict(table["src_text"], table["tgt_text"])
    overflowing = table.filter(cut.truncated)
    sources, whole = (
        overflowing[name].to_pylist()[:: len(overflowing) // _DAMAGED_ROWS + 1] for name in ("src_text", "tgt_text")
    )
    lost = [text[: len(text) * 3 // 4] for text in whole]
    nonsense = [text + _NONSENSE * (len(text) // 3 // len(_NONSENSE) + 1) for text in lost]
    in_long_source = np.asarray(pc.is_in(table["doc_id"], overflowing["doc_id"]))
    results = []
    for long, scorer in scorers.items():
        scores = cut.scores.copy()
        if long == "split":
            scores[cut.truncated] = scorer.score(overflowing["src_text"], overflowing["tgt_text"])
        result = {"data": path.stem, "long": long, "rows": len(table), "overflowing": len(overflowing)}
        for name, rows in (("tau_b", np.ones(len(table), bool)), ("tau_b, long sources", in_long_source)):
            result[name] = 100 * qe_ray.evaluate(table.filter(rows), {"metric": scores[rows]})["tau_b"][0].as_py()
        intact = scorer.score(sources, whole)
        for name, damaged in (("lost", lost), ("nonsense", nonsense)):
            drop = intact - scorer.score(sources, damaged)
            result |= {f"{name} tail: % lower": 100 * (drop > 1e-4).mean(), f"{name} tail: mean drop": drop.mean()}
        results.append(result)
    return results


if __name__ == "__main__":
    parser = reporting.parser(__doc__)
    parser.add_argument("--model", default=OPEN_MODEL)
    args = parser.parse_args()
    reporting.publish([row for path in args.data for row in measure(path, args.model)], args.json)
