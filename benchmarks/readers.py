"""Rows per second and memory of each reader, on the same texts saved in each format.

    python -m benchmarks.readers --data wmt21_ted_ende_mqm.parquet

Each reading runs in a fresh process, through all batches and all columns; the time leaves out its imports.
"""

import csv
import json
import sys
import tempfile
from collections.abc import Callable, Iterable
from itertools import cycle, islice
from pathlib import Path
from xml.sax.saxutils import escape

import pyarrow as pa

from benchmarks import reporting
from benchmarks.timing import process, seconds
from qe_ray.options import ReadOptions
from qe_ray.tables.columns import Wanted
from qe_ray.tables.inputs import Input
from qe_ray.tables.locations import Location
from qe_ray.tables.writers import deliver

Pairs = list[tuple[str, str]]
CANDIDATES = 10  # for each source, in the formats that have several


def save(path: Path, lines: Iterable[str], start: str = "", end: str = "") -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8") as file:
        file.write(start)
        file.writelines(f"{line}\n" for line in lines)
        file.write(end)


def table(path: Path, pairs: Pairs) -> None:
    sources, translations = zip(*pairs, strict=True)
    deliver(
        pa.table({"doc_id": range(len(pairs)), "src_text": sources, "tgt_text": translations}), {}, Location.of(path)
    )


def json_array(path: Path, pairs: Pairs) -> None:
    path.write_text(json.dumps([{"src": source, "mt": translation} for source, translation in pairs]))


def comet_json(path: Path, pairs: Pairs) -> None:
    path.write_text(json.dumps({"a": [{"src": source, "mt": text, "COMET": 0.5} for source, text in pairs]}))


def plain_text(path: Path, pairs: Pairs) -> None:
    save(path.with_suffix(".en"), (source for source, _ in pairs))
    save(path, (translation for _, translation in pairs))


def nbest(path: Path, pairs: Pairs) -> None:
    save(path.with_suffix(".en"), (source for source, _ in pairs[::CANDIDATES]))
    save(path, (f"{row // CANDIDATES} ||| {text} ||| F0= -1.5 ||| -1.5" for row, (_, text) in enumerate(pairs)))


def wmt_folder(path: Path, pairs: Pairs) -> None:
    save(path / "sources/en-de.txt", (source for source, _ in pairs[::CANDIDATES]))
    for system in range(CANDIDATES):
        save(path / f"system-outputs/en-de/{system}.txt", (text for _, text in pairs[system::CANDIDATES]))
    save(path / "human-scores/en-de.mqm.seg.score", (f"{row % CANDIDATES}\t-1.0" for row in range(len(pairs))))


def mqm(path: Path, pairs: Pairs) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t")
        writer.writerow(["system", "seg_id", "rater", "source", "target", "category", "severity"])
        for row, (source, text) in enumerate(pairs):
            writer.writerow(["a", row, "r", source, f"<v>{text[:5]}</v>{text[5:]}", "Style/Awkward", "Minor"])


def tmx(path: Path, pairs: Pairs) -> None:
    unit = '<tu><tuv xml:lang="en"><seg>{}</seg></tuv><tuv xml:lang="de"><seg>{}</seg></tuv></tu>'
    save(
        path, (unit.format(*map(escape, pair)) for pair in pairs), '<tmx><header srclang="en"/><body>', "</body></tmx>"
    )


def xliff(path: Path, pairs: Pairs) -> None:
    unit = '<trans-unit id="{}"><source>{}</source><target>{}</target></trans-unit>'
    units = (unit.format(row, *map(escape, pair)) for row, pair in enumerate(pairs))
    save(path, units, '<xliff><file source-language="en" target-language="de"><body>', "</body></file></xliff>")


def wmt_xml(path: Path, pairs: Pairs) -> None:
    def document(start: int) -> str:
        sides = zip(*pairs[start : start + 20], strict=True)
        source, text = ("".join(f'<seg id="{n}">{escape(seg)}</seg>' for n, seg in enumerate(side)) for side in sides)
        return f'<doc id="{start}"><src lang="en">{source}</src><hyp system="a" lang="de">{text}</hyp></doc>'

    save(path, map(document, range(0, len(pairs), 20)), "<dataset>", "</dataset>")


FORMATS: dict[str, Callable[[Path, Pairs], None]] = {
    **dict.fromkeys(["a.parquet", "a.tsv", "a.tsv.gz", "a.tsv.zst", "a.csv", "a.jsonl", "a.xlsx"], table),
    "array.json": json_array,
    "comet.json": comet_json,
    "plain.de": plain_text,
    "nbest.de": nbest,
    "wmt-folder": wmt_folder,
    "wmt.xml": wmt_xml,
    "mqm.tsv": mqm,
    "a.tmx": tmx,
    "a.xlf": xliff,
}


def read_once(path: Path) -> None:
    """Prints the rows, the seconds and the most memory that this process held between batches."""
    import psutil

    pa.array([""])  # Arrow imports pandas here, where it is installed
    if path.suffix == ".de":
        table_input = Input.of_plain_text(path.with_suffix(".en"), path, None, ReadOptions())
    else:
        table_input = Input.of(path, ReadOptions())
    memory, this_process = [], psutil.Process()
    batches = table_input.batches(Wanted(everything=True))
    taken = seconds(lambda: memory.extend(this_process.memory_info().rss for _ in batches))
    print(json.dumps([table_input.rows, taken, max(memory) / 1e9]))


def main() -> None:
    parser = reporting.parser(__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[48_000, 480_000])
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--folder", type=Path, help="keep the files here, and use those that are there")
    arguments = parser.parse_args()
    texts = Input.of(arguments.data, ReadOptions()).read(Wanted(("src_text", "tgt_text"))).to_pylist()
    pairs = [(" ".join(row["src_text"].split()), " ".join(row["tgt_text"].split())) for row in texts]
    results = {name: {"file": name} for name in arguments.formats}
    with tempfile.TemporaryDirectory() as scratch:
        for count in arguments.rows:
            folder = (arguments.folder or Path(scratch)) / str(count)
            folder.mkdir(parents=True, exist_ok=True)
            # Numbered, so that no format gains from repeated texts.
            numbered = [(f"{a} {row}", f"{b} {row}") for row, (a, b) in enumerate(islice(cycle(pairs), count))]
            for name, result in results.items():
                if not (folder / name).exists():
                    FORMATS[name](folder / name, numbered)
                rows, taken, gigabytes = json.loads(process(sys.executable, "-m", __spec__.name, "read", folder / name))
                assert rows == count, f"{name} gave {rows} rows"
                result |= {f"s, {count:,}": taken, f"rows/s, {count:,}": rows / taken, f"GB, {count:,}": gigabytes}
    reporting.publish(list(results.values()), arguments.json)


if __name__ == "__main__":
    if sys.argv[1:2] == ["read"]:
        read_once(Path(sys.argv[2]))
    else:
        main()
