"""comet-score's options and outputs, for people who come from it."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from qe_ray.decisions.system_scores import system_scores
from qe_ray.errors import UserError
from qe_ray.scoring.columns import columns_of
from qe_ray.signature import Signatures
from qe_ray.tables.folders import named_files
from qe_ray.tables.locations import Location
from qe_ray.tables.outputs import output_file, write_json

_JSON_NAMES = {"src_text": "src", "tgt_text": "mt", "ref_text": "ref", "qe_score": "COMET", "error_spans": "errors"}


def translate_arguments(arguments: dict[str, Any], plain_text: bool) -> Location | None:
    """Turns its options into ours, in place. Returns the file of --to_json."""
    arguments.pop("ignored", None)
    if "batch_size" in arguments:
        raise UserError(
            "Batches here are counted in tokens and sized for the device. Drop --batch_size, or set --batch-tokens."
        )
    if "sources" in arguments:
        arguments["sources"], *others = arguments["sources"]
        if others:
            raise UserError(
                "-s takes one file. For shards, give quoted globs that match them in the same order, "
                "such as -s 'part-*.en' -t 'part-*.de'. For separate test sets, run one command for each."
            )
    if (gpus := arguments.pop("gpus", None)) is not None:
        meant = {"device": "cuda", "actors": gpus} if gpus else {"device": "cpu"}
        if any(arguments.setdefault(name, value) != value for name, value in meant.items()):
            raise UserError("--gpus contradicts --device or --actors. Give only one of them.")
    if plain_text and "keep" in arguments:
        arguments["keep"] = [*arguments["keep"], "doc_id", "tgt_system"]
    if "to_json" not in arguments:
        return None
    if not plain_text:
        raise UserError("--to_json goes with -s and -t. A table's scores are in DIR/scores.parquet.")
    inputs = [arguments.get("sources"), *arguments.get("references", ()), *arguments.get("translations", ())]
    return output_file(
        arguments.pop("to_json"), [file for name in inputs if name for file in named_files(name)], ".json"
    )


def printed_columns(signatures: Signatures) -> list[str]:
    return ["tgt_system", *(column for metric in signatures for column in columns_of(metric, signatures[metric]))]


def print_results(table: pa.Table, signatures: Signatures, json_file: Location | None) -> None:
    """Each system's score, on a line as comet-score prints it."""
    lines: dict[str, list[str]] = {}
    for metric in signatures:
        label = "score" if metric == "qe_score" else metric
        for system, score in system_scores(table, metric).items():
            lines.setdefault(system, [system]).append(f"{label}: {'none' if score is None else format(score, '.4f')}")
    print("\n".join(map("\t".join, lines.values())))
    if json_file:
        names = _JSON_NAMES | {metric: metric for metric in signatures if metric != "qe_score"}
        by_system: dict[str, list[dict[str, Any]]] = {}
        for row in table.to_pylist():
            segment = {theirs: row[ours] for ours, theirs in names.items() if ours in row}
            segments = by_system.setdefault(row["tgt_system"], [])
            if isinstance(row["doc_id"], int):  # the layout goes by position, so a skipped line keeps its place
                segments += [dict.fromkeys(segment)] * (row["doc_id"] - 1 - len(segments))
            segments.append(segment)
        write_json(json_file, by_system)
