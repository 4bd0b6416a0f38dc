"""Pairs and tokens a second on one device, beside other tools and the rate of a bare matrix product.

Each contender holds its model in a process of its own, and they take turns on the same distinct pairs. Peers that
are not installed are left out. Needs neither a network (pass --tokenizer), Ray nor Polars, and for JSONL no Arrow.
"""

import json
import math
import multiprocessing
import statistics
import tempfile
import time
from argparse import Namespace
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import peers, reporting
from benchmarks.timing import in_turns, peak_gigabytes
from qe_ray import Scorer
from qe_ray.devices import device_name, local_device
from qe_ray.models.protocol import Rows
from qe_ray.models.registry import open_model
from qe_ray.options import PRECISIONS, ModelOptions

OURS = "qe-ray"
_DEFAULTS = {
    "cpu": {"precision": ["fp32"], "tokens": 8000, "batch_sizes": [8, 16], "rounds": 3, "at_least": 0},
    # In a short run, a peer's start counts against it, and a GPU does not reach its power limit.
    "cuda": {"precision": ["fp16"], "tokens": 200_000, "batch_sizes": [16, 64, 256], "rounds": 1, "at_least": 20},
}

_held: dict[str, Any] = {}  # in a contender's process


class Turn(NamedTuple):
    tool: str
    precision: str
    batch: int | None = None


class Run(NamedTuple):
    seconds: float
    scores: np.ndarray  # of the first copy
    memory: dict[str, float]


def load(turn: Turn, args: Namespace) -> float:
    """Gives the seconds that it took, imports included."""
    start = time.perf_counter()
    if turn.tool == OURS:
        scorer = Scorer(args.model, device=args.device, precision=turn.precision, batch_tokens=args.batch_tokens)
        _held["scorer"], _held["score"] = scorer, lambda rows, _batch: scorer.score(*rows.values())
    else:
        model = open_model(args.model, ModelOptions(device=args.device))
        _held["score"] = peers.load(turn.tool, model, turn.precision, args.exports)
    return time.perf_counter() - start


def numbered(rows: Rows, numbers: range) -> Rows:
    """Copies that no tool can take for repeats. Copy 0 is the rows themselves."""
    return {
        name: [f"{text} {number}" if number else text for number in numbers for text in texts]
        for name, texts in rows.items()
    }


def timed(rows: Rows, batch: int | None, copies: int = 1) -> Run:
    import torch

    copied = numbered(rows, range(copies))
    start = time.perf_counter()
    scores = _held["score"](copied, batch)
    seconds = time.perf_counter() - start
    on_gpu = {"GPU GB": torch.cuda.max_memory_allocated() / 1e9} if torch.cuda.is_initialized() else {}
    return Run(seconds, scores[: len(scores) // copies], {"host GB": peak_gigabytes()} | on_gpu)


def call_times(rows: Rows, batch: int | None) -> dict[str, float]:
    """Of one warm call on a pair of middling length, and on 16 pairs."""
    count, times = len(rows["tgt_text"]), {}
    for pairs in (1, 16):
        picked = ((np.arange(pairs) + 0.5) * count / pairs).astype(int)
        few = {name: [texts[index] for index in picked] for name, texts in rows.items()}
        times[f"ms for {pairs}"] = 1000 * in_turns(lambda few=few: _held["score"](few, batch), budget=1.5)[0]
    return times


def count_tokens(rows: Rows) -> int:
    """That the encoder must read. It embeds a repeated text once, if the model allows."""
    return sum(map(len, _held["scorer"].engine.tokeniser.sequences(rows)))


def ceiling() -> tuple[float, str]:
    """The tokens a second that the model's linear layers would allow, at the best rate of its widest product."""
    import torch

    encoder = _held["scorer"].engine.network.encoder
    kernels, shape, block = encoder.kernels, encoder.shape, encoder.blocks[0]
    if not hasattr(block, "down"):
        return math.nan, device_name(kernels.device.type)
    rows, repeats = (32768, 20) if kernels.device.type == "cuda" else (768, 2)
    x = kernels.operand(torch.randn(rows, shape.intermediate, device=kernels.device))
    x, product = (block.down.round(x), block.down.multiply) if kernels.precision == "int8" else (x, block.down)
    seconds = []
    for _ in range(8):
        start = time.perf_counter()
        for _ in range(repeats):
            result = product(x)
        result[0, 0].item()  # waits for the device
        seconds.append(time.perf_counter() - start)
    flops = repeats * 2 * rows * shape.hidden * shape.intermediate / min(seconds)
    return flops / (shape.flops_per_token * len(encoder.blocks) / shape.layers), device_name(kernels.device.type)


def read_distinct(path: Path, fields: tuple[str, ...]) -> list[tuple[str, ...]]:
    """In unbabel-comet's own order, by the source's length. Without references, a nearby translation serves."""
    if path.suffix == ".jsonl":
        rows = [json.loads(line) for line in path.read_bytes().splitlines()]
    else:
        import pyarrow.parquet

        rows = pyarrow.parquet.read_table(path).to_pylist()
    pairs = list({(row["src_text"], row["tgt_text"]): row for row in rows}.values())
    pairs.sort(key=lambda row: (len(row["src_text"]), row["src_text"]))
    filled = [{"ref_text": pairs[index - index % 16]["tgt_text"]} | row for index, row in enumerate(pairs)]
    return [tuple(row[field] for field in fields) for row in filled]


def sample(distinct: list[tuple[str, ...]], fields: tuple[str, ...], share: float, window: int) -> Rows:
    """Evenly spread windows, which a peer pads as it would the whole."""
    windows = len(distinct) // window
    wanted = max(1, round(share * len(distinct) / window))
    if wanted < windows:
        starts = ((np.arange(wanted) + 0.5) * windows / wanted).astype(int) * window
        distinct = [row for start in starts for row in distinct[start : start + window]]
    return dict(zip(fields, map(list, zip(*distinct, strict=True)), strict=True))


def stand_in(folder: Path, family: str, size: str, tokenizer: Path | None) -> Path:
    from benchmarks.stand_ins import build_plain, write_encoder

    return build_plain(folder, write_encoder(folder / "encoder", size, tokenizer), family)


def plan_turns(args: Namespace, model: Any) -> list[Turn]:
    """Ours in each precision. Each peer as it is shipped, and in half precision at each batch size."""
    turns = [Turn(OURS, precision) for precision in ["fp32", *args.precision]]
    half = next((precision for precision in args.precision if precision in ("fp16", "bf16")), "fp32")
    for peer in args.peers:
        if peers.can_run(peer, model):
            if peer in peers.SHIPPED_BATCH:
                turns.append(Turn(peer, "fp32", peers.SHIPPED_BATCH[peer]))
            turns += [Turn(peer, "fp32" if peer == "onnxruntime" else half, size) for size in args.batch_sizes]
    return list(dict.fromkeys(turns))


class Contest:
    """The contenders, each loaded in its own process."""

    def __init__(self, args: Namespace) -> None:
        self.args, self.model = args, open_model(args.model, ModelOptions(device=args.device))
        self.turns, self.processes, self.load_seconds = plan_turns(args, self.model), {}, {}
        for turn in self.turns:
            if turn[:2] not in self.processes:
                self.processes[turn[:2]] = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
                self.load_seconds[turn[:2]] = self.ask(turn, load, turn, args)

    def ask(self, turn: Turn, function: Any, *arguments: Any) -> Any:
        return self.processes[turn[:2]].submit(function, *arguments).result()

    def rows_of(self, path: Path) -> Rows:
        fields, window = self.model.fields, max([16, *self.args.batch_sizes])
        distinct = read_distinct(path, fields)
        share = self.args.tokens / self.ask(self.turns[0], count_tokens, sample(distinct, fields, 1, window))
        return sample(distinct, fields, share, window)

    def copies_for(self, turn: Turn, rows: Rows) -> int:
        """Warms a contender up, and finds how many copies of the rows keep it busy for long enough."""
        two_rows = {name: texts[-2:] for name, texts in rows.items()}
        self.ask(turn, timed, two_rows, turn.batch)
        if not self.args.at_least:
            return 1
        self.ask(turn, timed, rows, turn.batch)  # a GPU's libraries prepare for each shape when they first meet it
        overhead, copies = self.ask(turn, timed, two_rows, turn.batch).seconds, 1
        while (work := self.ask(turn, timed, rows, turn.batch, copies).seconds - overhead) < self.args.at_least / 10:
            copies *= 3
        return math.ceil(1.1 * self.args.at_least * copies / work)

    def measure(self, path: Path) -> list[dict]:
        rows, runs, ceilings = self.rows_of(path), defaultdict(list), defaultdict(list)
        copies = {turn: self.copies_for(turn, rows) for turn in self.turns}
        first_tokens, later_tokens = (
            self.ask(self.turns[0], count_tokens, numbered(rows, range(number, number + 1))) for number in (0, 1)
        )
        for _ in range(self.args.rounds):
            for turn in self.turns:
                if sum(run.seconds for run in runs[turn]) < self.args.seconds:
                    runs[turn].append(self.ask(turn, timed, rows, turn.batch, copies[turn]))
                if turn.tool == OURS:
                    rate, self.device_name = self.ask(turn, ceiling)
                    ceilings[turn.precision].append(rate)
        seconds = {turn: statistics.median(run.seconds for run in runs[turn]) for turn in self.turns}
        rates = {turn: (first_tokens + (copies[turn] - 1) * later_tokens) / seconds[turn] for turn in self.turns}
        exact, results = runs[self.turns[0]][0].scores, []
        for turn, rate in rates.items():
            _, scores, memory = runs[turn][-1]
            pairs = len(scores) * copies[turn]
            results.append(
                {"data": path.stem, **turn._asdict(), "pairs": pairs, "runs": len(runs[turn])}
                | {"seconds": seconds[turn], "pairs/s": pairs / seconds[turn], "tokens/s": rate}
                | {"% of ceiling": 100 * rate / max(ceilings[turn.precision])}
                | {"time / ours": rates[Turn(OURS, self.args.precision[-1])] / rate}
                | {"median % of σ": float(100 * np.median(np.abs(scores - exact)) / exact.std())}
                | {"RMS % of σ": float(100 * np.sqrt(np.mean((scores - exact) ** 2)) / exact.std())}
                | {"load s": self.load_seconds[turn[:2]]}
                | memory
                | (self.ask(turn, call_times, rows, turn.batch) if turn.tool == OURS else {})
            )
        return results


def main() -> None:
    parser = reporting.parser(__doc__)
    parser.add_argument("--model", help="any model on the packed engine; by default a stand-in with random weights")
    parser.add_argument("--family", default="cometkiwi", help="the stand-in's: see stand_ins.FAMILIES")
    parser.add_argument("--size", default="large", help="the stand-in's: see stand_ins.SIZES")
    parser.add_argument("--tokenizer", type=Path, help="XLM-R's tokenizer.json, where there is no network")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", nargs="+", choices=PRECISIONS, help="beside fp32; ratios are to the last")
    parser.add_argument("--batch-tokens", type=int)
    parser.add_argument("--tokens", type=int, help="to sample from each table")
    parser.add_argument("--peers", nargs="*", choices=peers.PEERS, default=peers.PEERS)
    parser.add_argument("--batch-sizes", type=int, nargs="+", help="to try for the peers")
    parser.add_argument("--exports", type=Path, help="a folder that keeps the exported models for the next run")
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--at-least", type=float, metavar="SECONDS", help="for a run, on numbered copies of the sample")
    parser.add_argument("--seconds", type=float, default=math.inf, help="after which a contender gets no more rounds")
    args = parser.parse_args()
    args.device = local_device(args.device)
    for name, default in _DEFAULTS[args.device].items():
        if getattr(args, name) is None:
            setattr(args, name, default)
    with tempfile.TemporaryDirectory() as scratch:
        args.exports = args.exports or Path(scratch)
        with ProcessPoolExecutor(1) as builder:  # so that building counts towards nobody's memory
            if not args.model:
                args.model = builder.submit(stand_in, Path(scratch), args.family, args.size, args.tokenizer).result()
            model = open_model(args.model, ModelOptions(device=args.device))
            for peer in peers.EXPORTED:
                if peer in args.peers and peers.can_run(peer, model):
                    builder.submit(peers.export, peer, model, args.exports).result()
        contest = Contest(args)
        results = [result for path in args.data for result in contest.measure(path)]
        print(f"{contest.device_name}; {model.name}")
        reporting.publish(results, args.json)


if __name__ == "__main__":
    main()
