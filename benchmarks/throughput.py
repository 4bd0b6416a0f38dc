"""Pairs and tokens a second on one device, beside unbabel-comet and the matrix-product ceiling.

Each contender holds its model in a process of its own, and they take turns on the same distinct
pairs. Needs neither a network (pass --tokenizer), Ray nor Polars, and for JSONL data no Arrow.
"""

from __future__ import annotations

import json
import multiprocessing
import statistics
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import reporting
from benchmarks.timing import peak_gigabytes
from qe_ray.devices import device_name, local_device
from qe_ray.models.comet.checkpoint import CHECKPOINT, Checkpoint
from qe_ray.models.comet.tokens import Tokeniser
from qe_ray.models.protocol import Texts
from qe_ray.models.recipe import Recipe, has_comet

_held: dict[str, Any] = {}  # in a contender's process


def load_ours(recipe: Recipe) -> float:
    """Gives the share of the layers that run: sparsemax can leave the top ones without weight."""
    engine = recipe.load()
    _held["score"] = lambda texts, _batch_size: engine.predict(texts).scores
    return engine.network.depth / recipe.checkpoint.settings.encoder.layers


def load_peer(recipe: Recipe) -> None:
    from qe_ray.engine.kernels import DTYPES
    from qe_ray.models.comet.unbabel_engine import quiet_lightning

    with quiet_lightning():
        from comet import load_from_checkpoint

        model = load_from_checkpoint(recipe.checkpoint.files[CHECKPOINT]).to(DTYPES[recipe.precision])

    def score(texts: Texts, batch_size: int) -> np.ndarray:
        columns = {key: column for key, column in zip(("src", "mt", "ref"), texts, strict=True) if column}
        samples = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        with quiet_lightning():
            output = model.predict(samples, batch_size, gpus=int(recipe.device == "cuda"), progress_bar=False)
        return np.array(output.scores)

    _held["score"] = score


def timed(texts: Texts, batch_size: int | None) -> tuple[float, np.ndarray, dict[str, float]]:
    import torch

    start = time.perf_counter()
    scores = _held["score"](texts, batch_size)
    seconds = time.perf_counter() - start
    on_gpu = {"GPU GB": torch.cuda.max_memory_allocated() / 1e9} if torch.cuda.is_initialized() else {}
    return seconds, scores, {"host GB": peak_gigabytes()} | on_gpu


def ceiling(recipe: Recipe) -> tuple[float, str]:
    """The best FLOP/s of a bare product of the feed-forward shape, by torch's or the engine's kernel."""
    import torch

    from qe_ray.engine.kernels import Kernels

    kernels, shape = Kernels(recipe.device, recipe.precision), recipe.checkpoint.settings.encoder
    on_gpu, best = recipe.device == "cuda", 0.0
    rows, repeats = (32768, 20) if on_gpu else (1536, 1)
    x, weight = (
        kernels.operand(torch.randn(n, shape.hidden, device=recipe.device)) for n in (rows, shape.intermediate)
    )
    for product in (kernels.linear([weight], [weight[:, 0]]), lambda x: x @ weight.T):
        for _ in range(8):
            start = time.perf_counter()
            for _ in range(repeats):
                result = product(x)
            result[0, 0].item()  # waits for the device
            best = max(best, repeats * 2 * rows * weight.numel() / (time.perf_counter() - start))
    return best, device_name(recipe.device)


def sample(path: Path, checkpoint: Checkpoint, tokens: int, window: int) -> Texts:
    """Evenly spread windows of the peer's own order (by source length), so that it pads as on the whole."""
    if path.suffix == ".jsonl":
        rows = [json.loads(line) for line in path.read_bytes().splitlines()]
    else:
        import pyarrow.parquet

        rows = pyarrow.parquet.read_table(path).to_pylist()
    names = ["src_text", "tgt_text"] + ["ref_text"] * checkpoint.settings.needs_reference
    distinct = sorted(dict.fromkeys(tuple(row[name] for name in names) for row in rows), key=lambda r: len(r[0]))
    mean = count_tokens(checkpoint, Texts(*zip(*distinct, strict=True))) / len(distinct)
    windows = len(distinct) // window
    wanted = max(1, round(tokens / mean / window))
    if wanted < windows:
        starts = ((np.arange(wanted) + 0.5) * windows / wanted).astype(int) * window
        distinct = [row for start in starts for row in distinct[start : start + window]]
    return Texts(*zip(*distinct, strict=True))


def count_tokens(checkpoint: Checkpoint, texts: Texts, once: bool = False) -> int:
    tokeniser = Tokeniser(checkpoint)
    if checkpoint.settings.joint:
        return sum(len(sequence) for row in tokeniser.joint_rows(texts) for sequence in row.sequences)
    every = [text for column in texts for text in column or ()]
    sides = tokeniser.sides(every)
    return sum(len(sides[text].ids) for text in (sides if once else every))


def stand_in(folder: Path, family: str, size: str, tokenizer: Path | None) -> Path:
    from benchmarks.stand_ins import build_plain, write_encoder

    return build_plain(folder, write_encoder(folder / "encoder", size, tokenizer), family)


def measure(recipe: Recipe, data: list[Path], tokens: int, batch_sizes: list[int], rounds: int) -> list[dict]:
    def with_precision(precision: str) -> Recipe:
        return Recipe(**vars(recipe) | {"precision": precision})

    precisions = list(dict.fromkeys(["fp32", recipe.precision]))
    turns: list[tuple[str, str, int | None]] = [("qe-ray", precision, None) for precision in precisions]
    if has_comet() and batch_sizes:
        turns += [("unbabel-comet", "fp32", 16)]
        turns += [("unbabel-comet", recipe.precision, size) for size in batch_sizes]
    turns = list(dict.fromkeys(turns))
    processes, layer_share = {}, 1.0
    for tool, precision in dict.fromkeys(turn[:2] for turn in turns):
        process = processes[tool, precision] = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        if tool == "qe-ray":
            layer_share = process.submit(load_ours, with_precision(precision)).result()
        else:
            process.submit(load_peer, with_precision(precision)).result()

    rows = []
    for path in data:
        texts = sample(path, recipe.checkpoint, tokens, max([16, *batch_sizes]))
        needed = count_tokens(recipe.checkpoint, texts, once=True)
        for process in processes.values():
            process.submit(timed, texts.rows(0, 2), 2).result()  # warm up
        runs, ceilings = defaultdict(list), defaultdict(float)
        for _ in range(rounds):
            for tool, precision, size in turns:
                peak, device = processes["qe-ray", precision].submit(ceiling, with_precision(precision)).result()
                ceilings[precision] = max(ceilings[precision], peak)
                runs[tool, precision, size].append(processes[tool, precision].submit(timed, texts, size).result())
        seconds = {turn: statistics.median(run[0] for run in found) for turn, found in runs.items()}
        exact = runs["qe-ray", "fp32", None][0][1]
        for (tool, precision, size), taken in seconds.items():
            _, scores, memory = runs[tool, precision, size][-1]
            flops = needed * layer_share * recipe.checkpoint.settings.encoder.flops_per_token / taken
            rows.append(
                {"data": path.stem, "tool": tool, "precision": precision, "batch": size, "pairs": len(scores)}
                | {"pairs/s": len(scores) / taken, "tokens/s": needed / taken}
                | {"ceiling GFLOP/s": ceilings[precision] / 1e9, "% of ceiling": 100 * flops / ceilings[precision]}
                | {"time / ours": taken / seconds["qe-ray", recipe.precision, None]}
                | {"max diff": float(np.abs(scores - exact).max())}
                | {"RMS % of σ": float(100 * np.sqrt(np.mean((scores - exact) ** 2)) / exact.std())}
                | memory
            )
    print(f"{device}; {recipe.checkpoint.name}; the peer as shipped is fp32, batch 16")
    return rows


def main() -> None:
    parser = reporting.parser(__doc__)
    parser.add_argument("--model", help="a checkpoint; by default a stand-in with random weights")
    parser.add_argument("--family", default="cometkiwi", help="the stand-in's: see stand_ins.FAMILIES")
    parser.add_argument("--size", default="large", help="the stand-in's: see stand_ins.SIZES")
    parser.add_argument("--tokenizer", type=Path, help="XLM-R's tokenizer.json, where there is no network")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision")
    parser.add_argument("--batch-tokens", type=int)
    parser.add_argument("--tokens", type=int, help="to sample from each table")
    parser.add_argument("--batch-sizes", type=int, nargs="*", help="to try for the peer; none leaves it out")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    device = local_device(args.device)
    tokens, sizes = (2_000_000, [16, 64, 256]) if device == "cuda" else (8000, [8, 16])
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1) as builder:
        built = args.model or builder.submit(stand_in, Path(scratch), args.family, args.size, args.tokenizer).result()
        builder.shutdown()
        recipe = Recipe.checked(built, "fast", device, args.precision, False, args.batch_tokens)
        sizes = sizes if args.batch_sizes is None else args.batch_sizes
        reporting.publish(measure(recipe, args.data, args.tokens or tokens, sizes, args.rounds), args.json)


if __name__ == "__main__":
    main()
