from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial

import pyarrow as pa

from qe_ray.console import say
from qe_ray.decisions.filtering import Rule, Sieve
from qe_ray.options import ReadOptions
from qe_ray.tables.columns import common_schema, conform
from qe_ray.tables.corpus import Corpus
from qe_ray.tables.direction import refuse_reversed
from qe_ray.tables.flags import allowed_flags
from qe_ray.tables.inputs import Input, Shape, TableLike
from qe_ray.tables.metrics import Metric, MetricLike, Names, chosen_metric
from qe_ray.tables.mirror import Mirror
from qe_ray.tables.parquet import signed
from qe_ray.tables.spool import spool_beside
from qe_ray.tables.writers import OutputLike, table_target, write_table


def filter(
    table: TableLike,
    output: OutputLike | None = None,
    *,
    metric: MetricLike | None = None,
    min_score: float | None = None,
    max_score: float | None = None,
    top: float | None = None,
    allow: Names = (),
    unique: bool = False,
    format: str | None = None,
    lower_is_better: Names = (),
    higher_is_better: Names = (),
    columns: Mapping[str, str] | None = None,
    src_lang: str | None = None,
    tgt_lang: str | None = None,
    encoding: str | None = None,
) -> pa.Table:
    """The rows that score at least `min_score`, or the `top` share of each language pair, in input order.

    `max_score` is the threshold for a metric where lower is better. A flagged row never passes unless
    `allow` names its flag, and `unique` drops the repeats of a source and its translation.

    With `output` the rows are streamed there instead, and the table returned counts the rows kept and those
    dropped for each reason. If `output` is a folder, it gets one file for each input file, in `format`.
    """
    rule = Rule(min_score, max_score, top, allowed_flags(allow), unique)
    table_input = Input.of(table, ReadOptions(encoding, columns or {}, src_lang, tgt_lang))
    mirror = Mirror.if_asked_for(output, table_input, format)
    target = None if mirror else table_target(output, table_input.files)
    beside = mirror.location / "notes" if mirror else target  # scratch files lie in the folder of this location

    with ExitStack() as scratch:
        # Parquet is as quick to read again as a copy would be, and a folder may be too large for one.
        is_parquet = bool(table_input.files) and all(file.suffix == ".parquet" for file in table_input.files)
        copy = None if mirror or is_parquet else scratch.enter_context(spool_beside(beside))
        corpus = Corpus(table_input, chosen_metric(metric, table_input), copy)
        head = corpus.head.directed(lower_is_better, higher_is_better)
        target = None if mirror else table_target(output, head.files)  # a file of scores is an input too
        sieve = Sieve(rule, rule.least_merit(head.metric), scratch.enter_context(spool_beside(beside)))
        refuse_reversed(head)

        for batch in corpus.scored_batches(head.metric):
            sieve.note(batch)
        _say_if_out_of_reach(rule, head.metric, sieve.best_merit)

        sign = partial(signed, signatures=table_input.signatures, current_flags=table_input.has_current_flags)
        kept = corpus.filtered(sieve.masks())
        schema = sign(common_schema(shape.schema for shape in table_input.shapes if shape.rows))
        if mirror:
            # A file that names no columns, such as empty JSONL, gets those of the others.
            mirror.write([Shape(rows, sign(file_schema or schema)) for rows, file_schema in table_input.shapes], kept)
        elif target:
            write_table(target, schema, (conform(batch, schema) for _, batch in kept))
        else:
            return pa.concat_tables(conform(batch, schema) for _, batch in kept)
    return pa.table({"outcome": list(sieve.counts), "rows": list(sieve.counts.values())})


def _say_if_out_of_reach(rule: Rule, metric: Metric, best_merit: float) -> None:
    """A threshold of 75 for scores from 0 to 1 is an easy mistake."""
    if not float("-inf") < best_merit < rule.least_merit(metric):
        return
    if metric.lower_is_better:
        say(f"No row reaches {rule.max_score:g}: the lowest {metric.name} is {-best_merit:.4g}")
    else:
        say(f"No row reaches {rule.min_score:g}: the highest {metric.name} is {best_merit:.4g}")
