"""MetricX's rows a second on a CPU, beside Google's model class (from mbrs) and the matrix-product ceiling.

The peer has every advantage: its rows come tokenised and sorted by length, and several batch sizes are tried.
"""

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import reporting
from benchmarks.metricx_stand_in import build_from_flan_t5, build_random, mbrs_network
from benchmarks.timing import seconds
from qe_ray import Scorer
from qe_ray.devices import device_name
from qe_ray.engine.kernels import Kernels
from qe_ray.models.files import HubRepository
from qe_ray.options import ReadOptions
from qe_ray.tables.columns import Wanted
from qe_ray.tables.inputs import Input


def sample(path: Path, scorer: Scorer, tokens: int, window: int) -> dict[str, list[str]]:
    """Evenly spread windows of the distinct rows in order of length, so that the peer pads as on the whole table."""
    table = Input.of(path, ReadOptions()).read(Wanted(scorer.fields)).select(scorer.fields).drop_null()
    table = table.group_by(scorer.fields, use_threads=False).aggregate([])
    lengths = np.array([len(ids) for ids in scorer.engine.tokeniser.sequences(table.to_pydict())])
    windows = np.argsort(lengths, kind="stable")[: len(table) // window * window].reshape(-1, window)
    count = min(len(windows), max(1, round(tokens / lengths.mean() / window)))
    return table.take(windows[((np.arange(count) + 0.5) * len(windows) / count).astype(int)].ravel()).to_pydict()


def ceiling(scorer: Scorer) -> float:
    """The best FLOP/s of a bare fp32 product of the feed-forward shape."""
    shape = scorer.inner.shape
    rows, weight = torch.randn(1536, shape.hidden), torch.randn(shape.intermediate, shape.hidden)
    product = Kernels("cpu", "fp32").linear([weight])
    return 2 * len(rows) * weight.numel() / min(seconds(lambda: product(rows)) for _ in range(20))


@torch.inference_mode()
def peer_scores(network: Any, sequences: list[list[int]], batch_size: int) -> np.ndarray:
    scores = []
    for start in range(0, len(sequences), batch_size):
        batch = [torch.tensor(ids) for ids in sequences[start : start + batch_size]]
        ids = torch.nn.utils.rnn.pad_sequence(batch, batch_first=True, padding_value=-1)
        scores.append(network(input_ids=ids.clamp(min=0), attention_mask=ids >= 0, use_cache=False).predictions)
    return torch.cat(scores).numpy()


def measure(model: Path, path: Path, tokens: int, precisions: list[str], batch_sizes: list[int]) -> list[dict]:
    exact = Scorer(model, device="cpu")
    texts = sample(path, exact, tokens, window=max(batch_sizes, default=16))
    sequences = exact.engine.tokeniser.sequences(texts)
    timings = {}

    def run(contender: tuple[str, str, int | None], score: Any) -> None:
        start = time.perf_counter()
        scores = score()
        timings[contender] = (time.perf_counter() - start, scores)

    for precision in dict.fromkeys(["fp32", *precisions]):
        engine = (exact if precision == "fp32" else Scorer(model, device="cpu", precision=precision)).engine
        engine.predict(texts)  # warms up: the first pass also maps in the embeddings that it needs
        run(("qe-ray", precision, None), lambda engine=engine: engine.predict(texts).scores)
    network = mbrs_network(model) if batch_sizes else None
    for size in batch_sizes:
        peer_scores(network, sequences[:2], size)  # warms up
        run(("mbrs", "fp32", size), lambda size=size: peer_scores(network, sequences, size))

    (our_seconds, our_scores), peak, rows = timings["qe-ray", "fp32", None], ceiling(exact), []
    read = sum(map(len, sequences))
    for (tool, precision, size), (taken, scores) in timings.items():
        share = read * exact.inner.shape.flops_per_token / taken / peak
        rows.append(
            {"data": path.stem, "tool": tool, "precision": precision, "batch": size, "rows": len(scores)}
            | {"rows/s": len(scores) / taken, "tokens/s": read / taken, "time / ours": taken / our_seconds}
            | {"% of ceiling": 100 * share if precision == "fp32" else None}
            | {"max diff": float(np.abs(scores - our_scores).max())}
            | {"RMS % of σ": float(100 * np.sqrt(np.mean((scores - our_scores) ** 2)) / our_scores.std())}
        )
    print(f"{device_name('cpu')}; {path.stem}: {read:,} tokens; the fp32 ceiling is {peak / 1e9:.0f} GFLOP/s")
    return rows


def main() -> None:
    parser = reporting.parser(__doc__)
    parser.add_argument("--model", type=Path, help="a MetricX folder; by default a stand-in of the large size")
    parser.add_argument("--random", action="store_true", help="give the stand-in random layers, not flan-t5-large's")
    parser.add_argument("--tokens", type=int, default=4000, help="to sample from each table")
    parser.add_argument("--precisions", nargs="*", default=["bf16", "int8"], help="beside fp32")
    parser.add_argument("--batch-sizes", type=int, nargs="*", default=[1, 8, 16], help="none leaves the peer out")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        model, folder = args.model, Path(scratch) / "metricx-24"
        if not model and not args.random:
            model = build_from_flan_t5(folder, "large")
        elif not model:  # XLM-R's vocabulary is of mT5's size
            model = build_random(folder, "large", HubRepository("FacebookAI/xlm-roberta-base").get("tokenizer.json"))
        tables = (measure(model, path, args.tokens, args.precisions, args.batch_sizes) for path in args.data)
        reporting.publish([row for rows in tables for row in rows], args.json)


if __name__ == "__main__":
    main()
