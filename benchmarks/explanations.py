"""How well word scores find the errors that people marked, on documents that `--fit` has not seen.

Takes MQM ratings with a `document` column. The first documents are for fitting, and the others are held out.
"""

import logging
import time

import pyarrow as pa
import pyarrow.compute as pc

import qe_ray
from benchmarks import reporting
from qe_ray.options import OPEN_MODEL, ReadOptions
from qe_ray.tables.columns import Wanted
from qe_ray.tables.inputs import Input


def main() -> None:
    parser = reporting.parser(__doc__)
    parser.add_argument("--models", nargs="+", default=[OPEN_MODEL, "sentence-transformers/LaBSE"])
    parser.add_argument("--fit-documents", type=int, default=2, metavar="N")
    parser.add_argument("--precision")
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")  # shows the layers that were chosen

    table = Input.of(args.data, ReadOptions()).read(Wanted(("document", "src_text", "tgt_text", "human_spans")))
    table = table.filter(pc.greater(pc.list_value_length(table["human_spans"]), 0))  # no other row is measured
    documents = sorted(pc.unique(table["document"]).to_pylist())
    is_seen = pc.is_in(table["document"], pa.array(documents[: args.fit_documents]))
    seen, held_out = table.filter(is_seen), table.filter(pc.invert(is_seen))
    rows = []
    for model in args.models:
        scorer = qe_ray.Scorer(model, precision=args.precision)
        for choice, fit in (("default", None), ("fitted", seen)):
            start = time.perf_counter()
            explained = qe_ray.explain(held_out, model=scorer, fit=fit)
            taken = time.perf_counter() - start
            measures = qe_ray.evaluate(explained).to_pylist()[-1]
            named = {name: value for name, value in measures.items() if name.startswith(("rows", "auc", "recall"))}
            rows.append({"model": model.rpartition("/")[2], "layers": choice, **named, "seconds": taken})
    print(f"Fitted on {', '.join(documents[: args.fit_documents])}")
    reporting.publish(rows, args.json)


if __name__ == "__main__":
    main()
