from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qe_ray.console import say
from qe_ray.devices import local_device, release_memory
from qe_ray.errors import MismatchError, UserError
from qe_ray.formatting import text_table
from qe_ray.models.protocol import Rows, Wrapper
from qe_ray.models.registry import ModelLike, open_model
from qe_ray.models.verification import Verifiable
from qe_ray.options import COMETKIWI_22, SAMPLE, VERIFIED_ROWS, ModelOptions, ReadOptions
from qe_ray.tables.columns import Wanted
from qe_ray.tables.inputs import Input, TableLike

_LARGEST_FP32_DIFFERENCE = 1e-4  # for scores up to 1; it grows with the largest score
_LARGEST_DRIFT = {"fp16": 0.05, "bf16": 0.05, "int8": 0.08}  # RMS, as a share of the scores' standard deviation

_Check = tuple[str, float, float]  # what was measured, its value and its limit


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
    """Compares a model's scores with those of fp32, by unbabel-comet for a COMET model, and with any published ones.

    Returns the checks, or raises `MismatchError`.
    """
    if rows < 2:
        raise UserError("--rows must be at least 2.")
    checked = open_model(model, ModelOptions(device=local_device(device), precision=precision))
    while isinstance(checked, Wrapper):
        checked = checked.inner
    checked = checked.with_reference() if use_reference else checked
    if not isinstance(checked, Verifiable):
        raise UserError(
            f"verify has nothing to compare {checked.name} with. It checks the transformers that qe-ray runs."
        )
    yardstick = checked.yardstick()
    published = None if use_reference else checked.published_scores()
    if not yardstick and not (published and published.required):
        raise UserError(
            f"verify has nothing to compare {checked.name} with in fp32. "
            "To see how far a lower precision moves its scores, add --precision bf16 or --precision int8."
        )
    texts = _sample(table, ReadOptions(encoding, columns or {}, src_lang, tgt_lang), checked.fields, rows)

    say(f"Scoring {len(texts['tgt_text'])} rows with {checked.signature} on {checked.device}")
    engine = checked.load()
    scores = engine.predict(texts).scores
    checks: list[_Check] = []
    if published:
        distance, limit = published.distance(engine), published.tolerances[checked.precision]
        if published.required or distance <= limit:
            checks.append((f"largest difference from {published.model_name}'s published scores", distance, limit))
        else:
            say(f"This model is no copy of {published.model_name}, so that model's published scores are not checked")
    del engine  # one model in memory at a time
    release_memory()
    if yardstick:
        say(f"Scoring them with {yardstick.name} in fp32")
        exact = yardstick.model.load().predict(texts).scores
        checks.append(_comparison(scores, exact, checked.precision, f"{yardstick.name} in fp32"))
    else:
        say("Only the published scores were checked, since no other implementation of the model is installed")

    result = pa.Table.from_pylist(
        [
            {"check": name, "found": float(value), "limit": limit, "passed": bool(value <= limit)}
            for name, value, limit in checks
        ]
    )
    if not pc.all(result["passed"]).as_py():
        if checked.precision != "fp32":
            advice = "Use --precision fp32 for this model."
        elif yardstick and not result["passed"][-1].as_py():
            advice = f"Use --engine {yardstick.model.engine_name} for this model."
        else:
            advice = "Its files may not be the released ones: download the model again."
        raise MismatchError(f"{checks_table(result)}\nThe scores do not match. {advice}")
    return result


def _comparison(scores: np.ndarray, exact: np.ndarray, precision: str, yardstick: str) -> _Check:
    if precision == "fp32":
        limit = _LARGEST_FP32_DIFFERENCE * max(1.0, float(np.abs(exact).max()))
        return f"largest difference from {yardstick}", np.abs(scores - exact).max(), limit
    drift = np.sqrt(np.mean(np.square(scores - exact))) / max(exact.std(), 1e-9)
    return f"RMS difference from {yardstick}, over the scores' σ", drift, _LARGEST_DRIFT[precision]


def checks_table(checks: pa.Table) -> str:
    """What `verify` returns, as text for a terminal."""
    rows = [
        [c["check"], f"{c['found']:.2g}", f"{c['limit']:.2g}", "ok" if c["passed"] else "MISMATCH"]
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
