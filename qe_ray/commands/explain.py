from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from qe_ray.console import say
from qe_ray.devices import local_device
from qe_ray.errors import UserError
from qe_ray.explanation import explanations, fitted_parts, named_parts, with_marked_errors, word_scores_column
from qe_ray.formatting import counted
from qe_ray.models.explaining import ExplainableEngine, Explainer
from qe_ray.models.protocol import Model
from qe_ray.models.registry import ModelLike, open_model
from qe_ray.options import COMETKIWI_22, ModelOptions, ReadOptions
from qe_ray.signature import Signature
from qe_ray.tables.columns import missing_column, refuse_long_segments, with_results
from qe_ray.tables.direction import refuse_reversed
from qe_ray.tables.inputs import Input, TableLike
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.locations import PathLike
from qe_ray.tables.metrics import MetricLike, Names, chosen_metric
from qe_ray.tables.spans import HUMAN_SPANS, WORD_SCORES
from qe_ray.tables.writers import deliver, table_target

_OTHER_TEXTS = ("src_text", "ref_text")  # optional when the table is read, since its model is not yet known


def explain(
    table: TableLike,
    output: PathLike | None = None,
    *,
    model: ModelLike | None = None,
    worst: int | None = None,
    fit: TableLike = None,
    layers: str | int | Sequence[str | int] = (),
    metric: MetricLike | None = None,
    lower_is_better: Names = (),
    higher_is_better: Names = (),
    device: str = ModelOptions.device,
    precision: str | None = None,
    use_reference: bool = False,
    columns: Mapping[str, str] | None = None,
    src_lang: str | None = None,
    tgt_lang: str | None = None,
    encoding: str | None = None,
) -> pa.Table:
    """The table with `word_scores`: each word's start, end and weight. A higher weight marks a likelier error.

    `model` defaults to the one that scored the table, or else to COMETKiwi. With `worst`, only that many rows
    are explained, those that `metric` scores worst, and the others get null. `fit` is a table with `human_spans`
    on which the best layers or heads are chosen. `layers` names them instead, such as [10] or ["18.3", "19.1"].
    """
    layer_names = [str(layers)] if isinstance(layers, str | int) else list(map(str, layers))
    if fit is not None and layer_names:
        raise UserError("--fit chooses the layers that --layers would name. Give one of the two.")
    if worst is not None and worst < 1:
        raise UserError(f"--worst must be at least 1, not {worst}.")
    reading = ReadOptions(encoding, columns or {}, src_lang, tgt_lang)
    table_input = Input.of(table, reading)
    needs_metric = worst is not None or metric is not None
    metrics = chosen_metric(metric, table_input) if needs_metric else None
    loaded = LoadedTable.read(table_input, metrics, ("tgt_text",), _OTHER_TEXTS, everything=True, allow_null=True)
    loaded = loaded.directed(lower_is_better, higher_is_better)

    options = ModelOptions(device=local_device(device), precision=precision)
    opened = _model_for(loaded, model, options, use_reference)
    chosen = _with_texts(loaded if worst is None else _worst_rows(loaded, worst), opened)
    marked = None
    if fit is not None:
        rated = LoadedTable.read(Input.of(fit, reading), None, (HUMAN_SPANS,), opened.fields)
        marked = _with_texts(with_marked_errors(rated), opened)
    target = table_target(output, loaded.files + (marked.files if marked else []))
    if target and target.suffix == ".txt":
        raise UserError(f"{target} would hold the translations alone, without their word scores. Write a table.")

    explainer = _explainer_of(opened)
    if marked:
        layer_names = list(map(str, fitted_parts(explainer, marked, opened.fields)))
    elif not layer_names:
        layer_names = [str(explainer.default_layer)]
    parts = named_parts(explainer, layer_names)
    say(f"Explaining {counted(len(chosen), 'row')} with {opened.name}")
    say(f"Words are weighed by {explainer.method}, at --layers {' '.join(layer_names)}")
    column = word_scores_column(explanations(explainer, parts, chosen, opened.fields), chosen.rows, len(loaded))
    return deliver(with_results(loaded.table, {WORD_SCORES: column}), table_input.signatures, target)


def _worst_rows(loaded: LoadedTable, count: int) -> LoadedTable:
    """In the table's order. Of rows with equal scores, the earlier ones are taken."""
    if _signature_of(loaded) is None:  # a signature states the direction
        refuse_reversed(loaded)
    scored = loaded.with_scores()
    is_chosen = np.zeros(len(scored), bool)
    is_chosen[np.argsort(scored.metric.merit, kind="stable")[:count]] = True
    return scored.only(is_chosen)


def _model_for(loaded: LoadedTable, model: ModelLike | None, options: ModelOptions, use_reference: bool) -> Model:
    """The model that was asked for, or else the one whose scores the table holds."""
    signature = _signature_of(loaded) if model is None else None
    if signature is None:
        opened = open_model(COMETKIWI_22 if model is None else model, options)
        return opened.with_reference() if use_reference else opened
    advice = f"{loaded.input.name} was scored by {signature.model}. Name the model to explain with in --model."
    if ":" in signature.model:  # a class or a judge: a table must not choose code to run
        raise UserError(advice)
    try:
        opened = open_model(signature.model, options)
    except UserError as error:
        raise UserError(f"{advice} ({error})") from error
    if not signature.settings and opened.signature.identity != signature.identity:
        raise UserError(f"{advice} (The model of that name has changed since.)")
    return opened.with_reference() if use_reference or signature.reference else opened


def _signature_of(loaded: LoadedTable) -> Signature | None:
    signatures = loaded.input.signatures
    if loaded.metrics:
        return signatures.get(loaded.metric.column or "")
    if len(signatures) > 1:
        raise UserError(
            f"{loaded.input.name} has the scores of several models: {', '.join(signatures)}. "
            "Choose one with -m, or name a model with --model."
        )
    return next(iter(signatures.values()), None)


def _with_texts(loaded: LoadedTable, model: Model) -> LoadedTable:
    """Refuses a table whose texts the model cannot read."""
    for name in model.fields:
        if not loaded.has(name):
            raise missing_column(loaded.input.name, name, loaded.input.column_names)
    refuse_long_segments(loaded.table, model.fields, loaded.where)
    return loaded


def _explainer_of(model: Model) -> Explainer:
    engine = model.load()
    if not isinstance(engine, ExplainableEngine):
        raise UserError(
            f"{model.name} cannot explain its scores. Give --model a COMET model, MetricX or a sentence encoder."
        )
    return engine.explainer()
