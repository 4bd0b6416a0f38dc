from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from qe_ray.decisions.candidates import candidate_groups
from qe_ray.decisions.picking import pick
from qe_ray.decisions.risk import expected_utilities
from qe_ray.devices import local_device
from qe_ray.errors import UserError
from qe_ray.models.protocol import UtilityModel
from qe_ray.models.registry import ModelLike, open_model
from qe_ray.options import MBR_MODEL, ModelOptions, ReadOptions
from qe_ray.tables.columns import refuse_long_segments, with_results
from qe_ray.tables.flags import allowed_flags
from qe_ray.tables.inputs import Input, TableLike
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.locations import Paths
from qe_ray.tables.metrics import Names
from qe_ray.tables.writers import OutputLike, deliver, table_target

_TEXTS = ("src_text", "tgt_text")


def mbr(
    table: TableLike = None,
    output: OutputLike | None = None,
    *,
    sources: Paths | None = None,
    translations: Paths | None = None,
    num_samples: int | None = None,
    model: ModelLike = MBR_MODEL,
    device: str = ModelOptions.device,
    precision: str | None = None,
    allow: Names = (),
    lower_is_better: Names = (),
    columns: Mapping[str, str] | None = None,
    src_lang: str | None = None,
    tgt_lang: str | None = None,
    encoding: str | None = None,
) -> pa.Table:
    """Each source's candidate of minimum Bayes risk, with its `mbr_score`.

    In place of a table, `sources` and `translations` may name plain text files: an n-best list, a file for each
    system, or one with `num_samples` lines for each source.

    `allow` is as for `rerank`. `lower_is_better` can name the human `score`, by which the picks are judged.
    """
    allowed = allowed_flags(allow)
    reading = ReadOptions(encoding, columns or {}, src_lang, tgt_lang)
    table_input = Input.of_table_or_plain_text(table, sources, translations, None, reading, num_samples=num_samples)
    target = table_target(output, table_input.files)
    loaded = LoadedTable.read(table_input, None, _TEXTS, everything=True).directed(lower_is_better)
    groups = candidate_groups(loaded)
    refuse_long_segments(loaded.table, _TEXTS, table_input.where)
    opened = open_model(model, ModelOptions(device=local_device(device), precision=precision))
    if not isinstance(opened, UtilityModel):
        raise UserError(
            f"mbr needs a reference-based model that embeds each text by itself, such as {MBR_MODEL}. "
            f"With {opened.name}, use `qe-ray score` and `qe-ray rerank`."
        )
    utilities = expected_utilities(loaded, groups, opened.load_for_mbr().utilities)
    if not (finite := np.isfinite(utilities)).all():
        raise UserError(f"{table_input.where(int(finite.argmin()))}: its score is not finite. Try --precision fp32.")
    picks = pick(loaded, groups, utilities, allowed)
    return deliver(with_results(loaded.table, {"mbr_score": utilities}).take(picks), table_input.signatures, target)
