"""The driver's side of `score --per-file`."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from qe_ray.console import noise_diverted, say
from qe_ray.errors import UserError
from qe_ray.formatting import counted
from qe_ray.models.protocol import Model, fingerprint
from qe_ray.options import JobOptions
from qe_ray.scoring.folder import JobFolder
from qe_ray.scoring.per_file.files import SCORES, corpus_files, finished_outputs, in_bundles
from qe_ray.scoring.runtime import ray_session
from qe_ray.tables.clips import AUDIO
from qe_ray.tables.inputs import Input


def score_per_file(
    corpus: Input,
    folder: JobFolder,
    models: Mapping[str, Model],
    options: JobOptions,
    keep: Sequence[str] | None,
    from_common_folder: bool,
) -> pa.Table:
    """Returns each input file with its output, and whether that was finished already."""
    if server := next((model for model in models.values() if model.concurrency), None):
        raise UserError(f"{server.name} runs without Ray, and --per-file needs Ray. Leave out --per-file.")
    if listener := next((model for model in models.values() if AUDIO in model.fields), None):
        raise UserError(
            f"{listener.name} reads audio, and --per-file cannot tell when a clip changes. Leave out --per-file."
        )
    keys = {metric: model.signature.key for metric, model in models.items()}
    settings = repr([keys, keep, corpus.options, options.on_error])
    files = corpus_files(corpus, folder, settings, from_common_folder)
    finished, others = finished_outputs(files, folder.location)
    say(f"{counted(len(files), 'file')}, {len(finished):,} of them already scored")
    if others:
        say(f"{folder.location / SCORES} also holds {counted(others, 'table')} from other inputs, which stay")
    if len(finished) < len(files):
        folder.begin([])  # the workers look for the ledger that this writes
        with noise_diverted(folder.ray_log), ray_session(models.values(), options):
            from qe_ray.scoring.per_file.bundle import Bundle
            from qe_ray.scoring.per_file.pipeline import Pipeline

            bundles: list[Bundle] = []
            for together in in_bundles(files):  # finished files too, so that a rerun has the same bundles
                if unfinished := [file for file in together if file.output.path not in finished]:
                    parts = folder.parts / "files" / fingerprint(together[0].output.name_in_folder)
                    bundles.append(Bundle(len(bundles), unfinished, parts, folder.ledger, models, keep))
            Pipeline(bundles, options, folder).run()
    return pa.table(
        {
            "input": [file.input.name for file in files],
            "output": [file.output.label for file in files],
            "reused": [file.output.path in finished for file in files],
        }
    )
