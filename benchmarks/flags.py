"""How often wrong_language fires on real translations and on their sources, and how fast the flags are.

python -m benchmarks.flags TABLE.parquet...
"""

import argparse
import time
from pathlib import Path

import pyarrow.parquet as pq

from qe_ray.formatting import text_table
from qe_ray.tables.columns import with_columns
from qe_ray.tables.flags import batch_flags


def measure(file: Path) -> list[str]:
    table = pq.read_table(file)
    untranslated = batch_flags(with_columns(table, {"tgt_text": table["src_text"]}))  # this also warms up
    started = time.perf_counter()
    translated = batch_flags(table)
    rate = len(table) / (time.perf_counter() - started)
    shares = [f"{flags['wrong_language'].mean():.2%}" for flags in (translated, untranslated)]
    return [file.stem, *shares, f"{rate:,.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", type=Path, help="with src_text, tgt_text and tgt_lang")
    rows = [measure(file) for file in parser.parse_args().tables]
    print(text_table(["set", "translations flagged", "sources caught", "rows/s"], rows))


if __name__ == "__main__":
    main()
