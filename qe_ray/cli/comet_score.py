"""comet-score's options and outputs, for people who come from it."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from qe_ray.errors import UserError
from qe_ray.signature import Signatures, columns_of
from qe_ray.tables.folders import named_files
from qe_ray.tables.locations import Location
from qe_ray.tables.outputs import output_file, write_json
from qe_ray.tables.readers.lines import read_lines
from qe_ray.tables.readers.plain_text import name_of_sources
from qe_ray.tables.readers.reading import BadLines

_JSON_NAMES = {"src_text": "src", "tgt_text": "mt", "ref_text": "ref", "qe_score": "COMET", "error_spans": "errors"}


@dataclass(frozen=True)
class JsonFile:
    """The file of --to_json. Its layout goes by position, so a line that was skipped keeps its place, as nulls."""

    target: Location
    sources: list[Location]
    encoding: str | None
    num_samples: int

    def write(self, table: pa.Table, signatures: Signatures) -> None:
        names = _JSON_NAMES | {metric: metric for metric in signatures if metric != "qe_score"}
        names = {ours: theirs for ours, theirs in names.items() if ours in table.column_names}
        by_line: dict[tuple[str, int], list[dict[str, Any]]] = defaultdict(list)
        for row in table.to_pylist():
            by_line[row["tgt_system"], row["doc_id"]].append({theirs: row[ours] for ours, theirs in names.items()})
        line_count = sum(1 for file in self.sources for _ in read_lines(file, self.encoding, BadLines(skip=True)))
        by_system: dict[str, list[dict[str, Any]]] = {system: [] for system, _ in by_line}
        for system, segments in by_system.items():
            for line in range(1, line_count + 1):
                scored = by_line[system, line]
                segments += scored + [dict.fromkeys(names.values())] * (self.num_samples - len(scored))
        write_json(self.target, by_system)


def translate_arguments(arguments: dict[str, Any], plain_text: bool) -> JsonFile | None:
    """Turns its options into ours, in place. Returns the file of --to_json."""
    arguments.pop("ignored", None)
    if "batch_size" in arguments:
        raise UserError(
            "Batches here are counted in tokens and sized for the device. Drop --batch_size, or set --batch-tokens."
        )
    if "sources" in arguments:
        arguments["sources"] = name_of_sources(arguments["sources"])
    if (gpus := arguments.pop("gpus", None)) is not None:
        meant = {"device": "cuda", "actors": gpus} if gpus else {"device": "cpu"}
        if any(arguments.setdefault(name, value) != value for name, value in meant.items()):
            raise UserError("--gpus contradicts --device or --actors. Give only one of them.")
    if plain_text and "keep" in arguments:
        arguments["keep"] = [*arguments["keep"], "doc_id", "tgt_system"]
    if "to_json" not in arguments:
        return None
    if not plain_text or "sources" not in arguments:
        raise UserError("--to_json goes with -s and -t. A table's scores are in DIR/scores.parquet.")
    arguments["sources"] = Location.of_input(arguments["sources"])  # shared, so that a pipe can be read twice
    sources = named_files(arguments["sources"])
    others = [*arguments.get("references", ()), *arguments.get("translations", ()), arguments.get("prompt")]
    inputs = [*sources, *(file for name in others if name for file in named_files(name))]
    target = output_file(arguments.pop("to_json"), inputs, ".json")
    return JsonFile(target, sources, arguments.get("encoding"), arguments.get("num_samples", 1))


def printed_columns(signatures: Signatures) -> list[str]:
    return ["tgt_system", *(column for metric in signatures for column in columns_of(metric, signatures[metric]))]


def print_results(table: pa.Table, signatures: Signatures, json_file: JsonFile | None) -> None:
    """Each system's score, on a line as comet-score prints it."""
    from qe_ray.decisions.system_scores import system_scores  # a table's job can do without its Polars

    lines: dict[str, list[str]] = {}
    for metric in signatures:
        label = "score" if metric == "qe_score" else metric
        for system, score in system_scores(table, metric).items():
            lines.setdefault(system, [system]).append(f"{label}: {'none' if score is None else format(score, '.4f')}")
    print("\n".join(map("\t".join, lines.values())))
    if json_file:
        json_file.write(table, signatures)
