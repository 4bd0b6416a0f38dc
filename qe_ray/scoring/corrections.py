"""Gets a post-editor's corrections, through the same parts and journal as a judge's scores."""

from contextlib import closing

import numpy as np
import pyarrow as pa

from qe_ray.console import progress, say
from qe_ray.formatting import counted
from qe_ray.models.protocol import Model
from qe_ray.scoring.folder import JobFolder
from qe_ray.scoring.journal import Journal
from qe_ray.scoring.keys import KEY, keys_to_arrow, pair_keys
from qe_ray.scoring.parts import Parts
from qe_ray.scoring.plan import model_input
from qe_ray.scoring.summary import Wording, failure_sentences
from qe_ray.scoring.threads import score_on_threads
from qe_ray.tables.columns import Where

_WORDING = Wording("request", "Correcting", "corrected")


def request_corrections(editor: Model, requests: pa.Table, folder: JobFolder, where: Where) -> list[str | None]:
    """A correction for each request, or None if no answer is usable. What `folder` has an answer to is not sent."""
    requests, parts = model_input(requests, editor.fields), Parts(folder.parts, editor)
    Journal(parts).recover()
    corrections = {key: text for part in parts.read() for key, text in _by_key(part).items()}
    requests = requests.append_column("key", keys_to_arrow(np.frombuffer(pair_keys(requests), KEY)))
    keys = requests["key"].to_pylist()
    if reused := sum(key in corrections for key in keys):
        say(f"{folder.location} already has the answers for {counted(reused, 'row')}")
    if pending := {key: index for index, key in enumerate(keys) if key not in corrections}:
        outcomes = score_on_threads(editor, [requests.take(list(pending.values()))], len(pending), parts)
        failures: dict[bytes, str] = {}
        try:
            with closing(outcomes), progress(len(pending), "requests", _WORDING.doing) as advance:
                for outcome in outcomes:
                    corrections |= _by_key(outcome.scored)
                    failures |= outcome.failed
                    advance(outcome.pairs + len(outcome.failed))
        finally:
            folder.has_finished_work = reused > 0 or parts.has_saved
        for sentence in failure_sentences(failures, lambda key: where(pending[key]), _WORDING):
            say(sentence)
    return [corrections.get(key) for key in keys]


def _by_key(results: pa.Table) -> dict[bytes, str]:
    return dict(zip(results["key"].to_pylist(), results["correction"].to_pylist(), strict=True))
