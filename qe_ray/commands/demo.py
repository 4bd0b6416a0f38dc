from qe_ray.commands.run import RunResult, run
from qe_ray.options import DEMO_OUTPUT, OPEN_MODEL, SAMPLE, ModelOptions
from qe_ray.tables.locations import PathLike


def demo(output: PathLike = DEMO_OUTPUT, *, device: str = ModelOptions.device) -> RunResult:
    """`run` on the bundled, model-labelled sample, with an open model that is not COMETKiwi."""
    return run(
        output=output,
        train=SAMPLE / "train.jsonl",
        dev=SAMPLE / "dev.jsonl",
        test=SAMPLE / "test.jsonl",
        model=OPEN_MODEL,
        device=device,
        actors=1,  # naming the actors keeps this small job on Ray
    )
