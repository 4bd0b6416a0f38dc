from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qe_ray.console import say
from qe_ray.devices import local_device
from qe_ray.errors import MismatchError, UserError
from qe_ray.formatting import text_table
from qe_ray.models.comet import published
from qe_ray.models.comet.model import CometModel, has_comet, require_comet
from qe_ray.models.protocol import Rows
from qe_ray.models.registry import ModelLike, open_model
from qe_ray.options import COMETKIWI_22, SAMPLE, VERIFIED_ROWS, ModelOptions, ReadOptions
from qe_ray.tables.columns import Wanted
from qe_ray.tables.inputs import Input, TableLike

_LARGEST_FP32_DIFFERENCE = 1e-4
_LARGEST_HALF_DRIFT = 0.05  # RMS, as a share of the scores' standard deviation


def verify(
    table: TableLike = None,
    *,
    model: ModelLike = COMETKIWI_22,
    device: str = ModelOptions.device,
    precision: str | None = None,
    use_reference: bool = False,
    rows: int = VERIFIED_ROWS,
    columns: Mapping[str, str] | None = None,
    src_lang: str | None = None,
    tgt_lang: str | None = None,
    encoding: str | None = None,
) -> pa.Table:
    """Holds the fast engine to unbabel-comet in fp32, and COMETKiwi-22 to its published scores.

    Returns the checks, or raises `MismatchError`.
    """
    if rows < 2:
        raise UserError("--rows must be at least 2.")
    checked = open_model(model, ModelOptions(device=local_device(device), precision=precision))
    checked = checked.with_reference() if use_reference else checked
    if not isinstance(checked, CometModel):
        raise UserError(f"{checked.name} is no COMET model, so unbabel-comet has nothing to compare.")
    is_kiwi = published.is_named_cometkiwi_22(checked.name)
    if not is_kiwi:
        require_comet("qe-ray verify")
    texts = _sample(table, ReadOptions(encoding, columns or {}, src_lang, tgt_lang), checked.fields, rows)

    say(f"Scoring {len(texts['tgt_text'])} rows with {checked.signature} on {checked.device}")
    engine, checks = checked.load(), []
    ours = engine.predict(texts).scores
    if "ref_text" not in checked.fields:
        distance, limit = published.distance_from_published(engine), published.TOLERANCE[checked.precision]
        if is_kiwi or distance <= limit:
            checks.append(("largest difference from COMETKiwi-22's published scores", distance, limit))
        else:
            say("This model is not named COMETKiwi-22 and does not give its published scores")
    del engine  # one model in memory at a time
    if has_comet():
        say("Scoring them with unbabel-comet in fp32")
        peer = CometModel(checked.checkpoint, ModelOptions("comet", checked.device, "fp32"))
        theirs = peer.load().predict(texts).scores
        if checked.precision == "fp32":
            checks.append(
                ("largest difference from unbabel-comet", np.abs(ours - theirs).max(), _LARGEST_FP32_DIFFERENCE)
            )
        else:
            drift = np.sqrt(np.mean(np.square(ours - theirs))) / max(theirs.std(), 1e-9)
            checks.append(("RMS difference from unbabel-comet, over the scores' σ", drift, _LARGEST_HALF_DRIFT))
    else:
        say('Not compared with unbabel-comet, which is not installed (pip install ".[comet]")')

    result = pa.Table.from_pylist(
        [
            {"check": name, "found": float(found), "limit": limit, "passed": bool(found <= limit)}
            for name, found, limit in checks
        ]
    )
    if not pc.all(result["passed"]).as_py():
        way_out = "--engine comet" if checked.precision == "fp32" else "--precision fp32"
        raise MismatchError(f"{checks_table(result)}\nThe scores do not match. Use {way_out} for this model.")
    return result


def checks_table(checks: pa.Table) -> str:
    rows = [
        [c["check"], f"{c['found']:.2g}", f"{c['limit']:g}", "ok" if c["passed"] else "MISMATCH"]
        for c in checks.to_pylist()
    ]
    return text_table(["check", "found", "limit", "result"], rows)


def _sample(table: TableLike, reading: ReadOptions, fields: tuple[str, ...], count: int) -> Rows:
    """Rows spread over the table, and its longest. The bundled sample borrows a neighbour as its reference."""
    names = ("src_text", "tgt_text") if table is None else fields
    read = Input.of(SAMPLE / "dev.jsonl" if table is None else table, reading).read(Wanted(names))
    columns = {name: pc.fill_null(read[name], "") for name in names}
    longest = np.argmax(np.sum([np.asarray(pc.binary_length(column)) for column in columns.values()], axis=0))
    rows = np.union1d(np.linspace(0, len(read) - 1, count).astype(int), [longest])
    texts = {name: column.take(rows).to_pylist() for name, column in columns.items()}
    if "ref_text" in fields and table is None:
        texts["ref_text"] = texts["tgt_text"][1:] + texts["tgt_text"][:1]
    return texts
