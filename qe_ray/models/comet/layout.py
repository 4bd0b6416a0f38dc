"""The names and shapes of the weights that a model's settings call for."""

from itertools import pairwise

from qe_ray.engine.layout import Shapes, affine_shapes, encoder_shapes
from qe_ray.models.comet.settings import REFERENCELESS, REGRESSION, Settings

ENCODER_PREFIX = "encoder.model."
MIX_GAMMA = "layerwise_attention.gamma"
SPAN_HEAD = "hidden2tag"


def mix_names(settings: Settings) -> list[str]:
    return [f"layerwise_attention.scalar_parameters.{i}" for i in range(settings.encoder.layers + 1)]


def head_names(settings: Settings) -> list[str]:
    return [f"estimator.ff.{3 * i}" for i in range(len(settings.head) + 1)]


def weight_shapes(settings: Settings, token_types: int) -> Shapes:
    encoder = encoder_shapes(settings.encoder, token_types)
    shapes = {ENCODER_PREFIX + name: shape for name, shape in encoder.items()}
    hidden = settings.encoder.hidden
    if settings.layer == "mix":
        shapes |= dict.fromkeys([MIX_GAMMA, *mix_names(settings)], (1,))
    features = hidden * {REFERENCELESS: 4, REGRESSION: 6}.get(settings.family, 1)
    for name, (width, out) in zip(head_names(settings), pairwise([features, *settings.head, 1]), strict=True):
        shapes |= affine_shapes(name, out, width)
    if settings.span_labels:
        shapes |= affine_shapes(SPAN_HEAD, len(settings.span_labels) + 1, hidden)
    return shapes
