"""The signatures that are true of several files read as one table."""

from collections.abc import Sequence
from dataclasses import replace

from qe_ray.errors import UserError
from qe_ray.signature import Signatures


def pooled_signatures(by_file: Sequence[Signatures], table_name: str) -> Signatures:
    """A column stays signed only if every file signs it. Scores of different models in one column are refused."""
    pooled = {}
    for column in dict.fromkeys(column for signatures in by_file for column in signatures):
        known = [signatures[column] for signatures in by_file if column in signatures]
        if other := next((signature for signature in known if not signature.same_metric(known[0])), None):
            raise UserError(f"{table_name} mixes the scores of {known[0]} and {other}. Score it all with one model.")
        if len(known) == len(by_file):
            engines = "+".join(sorted({signature.engine for signature in known}))
            precisions = "+".join(sorted({signature.precision for signature in known}))
            pooled[column] = replace(known[0], engine=engines, precision=precisions)
    return pooled
