"""LLMs behind an OpenAI-compatible server, as judges of translations and as post-editors."""

from qe_ray.models.llm.assignments import DirectAssessment, ErrorAnnotation
from qe_ray.models.llm.model import LanguageModel
from qe_ray.options import ModelOptions

_JUDGES = {"da": DirectAssessment, "mqm": ErrorAnnotation}


def open_model(name: str, options: ModelOptions) -> LanguageModel:
    """`name` is da:NAME or mqm:NAME, where NAME is what the server calls its model."""
    kind, _, served_name = name.partition(":")
    return LanguageModel(_JUDGES[kind](), served_name, options)
