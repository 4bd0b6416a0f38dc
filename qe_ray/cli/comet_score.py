"""comet-score's options and outputs, for people who come from it."""

from __future__ import annotations

from typing import Any

from qe_ray.errors import UserError
from qe_ray.tables.locations import Location
from qe_ray.tables.outputs import output_file, write_json
from qe_ray.tables.parquet import read_whole

_JSON_NAMES = {"src_text": "src", "tgt_text": "mt", "ref_text": "ref", "qe_score": "COMET", "error_spans": "errors"}


def translate_arguments(arguments: dict[str, Any], plain_text: bool) -> Location | None:
    """Turns its options into ours, in place. Returns the file of --to_json."""
    arguments.pop("ignored", None)
    if "batch_size" in arguments:
        raise UserError(
            "Batches here are counted in tokens and sized for the device. Drop --batch_size, or set --batch-tokens."
        )
    if (gpus := arguments.pop("gpus", None)) is not None:
        arguments |= {"device": "cuda", "actors": gpus} if gpus else {"device": "cpu"}
    if plain_text and "keep" in arguments:
        arguments["keep"] = [*arguments["keep"], "tgt_system"]
    if "to_json" not in arguments:
        return None
    if not plain_text:
        raise UserError("--to_json goes with -s and -t. A table's scores are in DIR/scores.parquet.")
    inputs = [arguments.get("sources"), arguments.get("references"), *arguments.get("translations", ())]
    return output_file(arguments.pop("to_json"), [Location.of(name) for name in inputs if name], ".json")


def print_results(scores: Location, json_file: Location | None) -> None:
    table = read_whole(scores, None if json_file else ["tgt_system", "qe_score"])
    for system in table.group_by("tgt_system", use_threads=False).aggregate([("qe_score", "mean")]).to_pylist():
        mean = system["qe_score_mean"]
        print(f"{system['tgt_system']}\tscore: {'none' if mean is None else format(mean, '.4f')}")
    if json_file:
        by_system: dict[str, list[dict[str, Any]]] = {}
        for row in table.to_pylist():
            segment = {theirs: row[ours] for ours, theirs in _JSON_NAMES.items() if ours in row}
            by_system.setdefault(row["tgt_system"], []).append(segment)
        write_json(json_file, by_system)
