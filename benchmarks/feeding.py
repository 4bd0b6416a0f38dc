"""The tokens a second that one core can tokenise and pack for a GPU: an actor whose model has no blocks at all."""

import tempfile
import time
from pathlib import Path

import pyarrow as pa

from benchmarks import reporting
from benchmarks.stand_ins import build_plain, write_encoder
from benchmarks.throughput import read_distinct
from qe_ray.devices import use_threads
from qe_ray.engine.packing import GPU_BATCH_TOKENS
from qe_ray.models.registry import open_model
from qe_ray.options import ModelOptions
from qe_ray.scoring.units import UnitScorer


def measure(actor: UnitScorer, path: Path) -> dict:
    """By the CPU time of all threads. A number in front of each source keeps sources from repeating."""
    pairs, result = read_distinct(path, actor.model.fields), {"data": path.stem}
    keys = [number.to_bytes(16) for number in range(len(pairs))]
    for label, sources in (
        ("tokens/s", [source for source, _ in pairs]),
        ("with no source repeated", [f"{number} {source}" for number, (source, _) in enumerate(pairs)]),
    ):
        unit = pa.table({"key": keys, "src_text": sources, "tgt_text": [translation for _, translation in pairs]})
        start = time.process_time()
        result[label] = actor.score(unit).tokens / (time.process_time() - start)
    return result


def main() -> None:
    args = reporting.parser(__doc__).parse_args()
    use_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        folder = build_plain(Path(scratch), write_encoder(Path(scratch) / "encoder", "tiny"), sent_layer=0)
        actor = UnitScorer(open_model(folder, ModelOptions(device="cpu", batch_tokens=GPU_BATCH_TOKENS)), "feeder")
        actor.check_engine()  # warms it up
        reporting.publish([measure(actor, path) for path in args.data], args.json)


if __name__ == "__main__":
    main()
