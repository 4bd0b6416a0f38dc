"""A COMET checkpoint as a model, on the packed engine or on unbabel-comet."""

from __future__ import annotations

from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING

from qe_ray.devices import loading_on
from qe_ray.errors import UserError
from qe_ray.models.comet.checkpoint import Checkpoint, open_checkpoint
from qe_ray.models.comet.settings import REGRESSION, XCOMET
from qe_ray.models.comet.spans import Span
from qe_ray.models.comet.tokens import CometTokeniser
from qe_ray.models.files import Repository
from qe_ray.models.packed import PackedModel
from qe_ray.models.protocol import Engine, UtilityEngine
from qe_ray.models.verification import PublishedScores, Yardstick
from qe_ray.options import COMETKIWI_22, ModelOptions
from qe_ray.tables.languages import XLM_R_LANGUAGES

if TYPE_CHECKING:
    from qe_ray.models.comet.network import Network


def open_model(place: str | Repository, options: ModelOptions) -> CometModel:
    if options.engine == "comet":
        require_comet("--engine comet")
    checkpoint = open_checkpoint(place)
    if options.engine == "fast":
        checkpoint.check_fast_engine()
    if options.engine == "fast" and checkpoint.settings.family == REGRESSION:
        return ReferenceModel(checkpoint, options)
    return CometModel(checkpoint, options)


class CometModel(PackedModel):
    """COMETKiwi, xCOMET or one of COMET's regression models."""

    languages = XLM_R_LANGUAGES

    def __init__(self, checkpoint: Checkpoint, options: ModelOptions) -> None:
        settings = checkpoint.settings
        super().__init__(options, settings.encoder.flops_per_token)
        self._checkpoint, self.engine_name = checkpoint, options.engine
        self.name, self.identity, self.files = checkpoint.name, checkpoint.identity, checkpoint.files
        self.accepts_reference, self.by_source = "ref" in settings.segments, not settings.joint
        if options.engine == "comet":
            self.libraries = ("unbabel-comet",)
        if settings.needs_reference:
            self.fields = (*self.fields, "ref_text")
        if settings.family == XCOMET:
            self.details = {"mqm_score": float, "error_spans": list[Span]}
        elif settings.span_labels:
            self.details = {"error_spans": list[Span]}

    @property
    def checkpoint(self) -> Checkpoint:
        return replace(self._checkpoint, files=dict(self.files))

    def load(self) -> Engine:
        if self.engine_name == "comet":
            from qe_ray.models.comet.unbabel_engine import CometEngine

            with loading_on(self.device, self.name, self.precision):
                return CometEngine(self.checkpoint, self.device, self.precision)
        parts = self._load_parts()
        from qe_ray.models.comet.joint_engine import JointEngine
        from qe_ray.models.embedding import EmbeddingEngine

        return JointEngine(*parts) if self.checkpoint.settings.joint else EmbeddingEngine(*parts)

    def yardstick(self) -> Yardstick | None:
        if has_comet():
            return Yardstick("unbabel-comet", CometModel(self.checkpoint, ModelOptions("comet", self.device, "fp32")))
        published = self.published_scores()
        if self.precision == "fp32" and not (published and published.required):
            require_comet("qe-ray verify")
        return super().yardstick()

    def published_scores(self) -> PublishedScores | None:
        from qe_ray.models.comet.published import cometkiwi_22_scores

        return cometkiwi_22_scores(self)

    def is_copy_of(self, hub_id: str) -> bool:
        """Only COMETKiwi-22 can be told. A copy on disk is loaded, and asked for the published scores."""
        if hub_id != COMETKIWI_22 or not (published := self.published_scores()):
            return False
        if published.required:
            return True
        exact = CometModel(self.checkpoint, ModelOptions(device="cpu", precision="fp32"))
        return published.distance(exact.load()) <= published.tolerances["fp32"]

    def _load_parts(self) -> tuple[CometTokeniser, Network]:
        from qe_ray.models.comet.network import Network

        checkpoint = self.checkpoint
        return self.load_both(
            lambda: CometTokeniser(checkpoint),
            lambda kernels: Network(checkpoint.settings, checkpoint.weights(), kernels, self.batch_tokens),
        )


class ReferenceModel(CometModel):
    """A reference-based regression model on the packed engine, which `mbr` can use too."""

    def load_for_mbr(self) -> UtilityEngine:
        from qe_ray.models.embedding import EmbeddingEngine

        return EmbeddingEngine(*self._load_parts())


def has_comet() -> bool:
    """Whether unbabel-comet can run. It is installed without its pins, so pip does not see to that."""
    from importlib.metadata import version

    modules = ("comet", "entmax", "pytorch_lightning", "scipy", "torchmetrics", "transformers")
    return all(map(find_spec, modules)) and version("transformers").startswith("4.")


def require_comet(purpose: str) -> None:
    if not has_comet():
        raise UserError(
            f"{purpose} needs unbabel-comet, beside transformers 4. In a clone of qe-ray, run: "
            'pip install ".[comet]" && pip install --no-deps unbabel-comet==2.2.7'
        )
