"""The arguments and the output that every benchmark shares."""

import argparse
import json
from pathlib import Path
from typing import Any

from qe_ray.formatting import text_table


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    arguments.add_argument("--data", nargs="+", type=Path, required=True, help="Parquet or JSONL tables")
    arguments.add_argument("--json", type=Path, help="also write the rows to this file")
    return arguments


def publish(rows: list[dict[str, Any]], json_path: Path | None) -> None:
    def cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
        return "" if value is None else str(value)

    header = list(dict.fromkeys(key for row in rows for key in row))
    print(text_table(header, [[cell(row.get(key)) for key in header] for row in rows]))
    if json_path:
        json_path.write_text(json.dumps(rows, indent=1))
