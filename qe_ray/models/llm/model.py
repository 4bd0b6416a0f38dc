"""An LLM with an assignment, as a model."""

import json

from qe_ray.errors import UserError
from qe_ray.extras import require_extra
from qe_ray.models.llm.address import checked_url
from qe_ray.models.llm.assignments import Assignment
from qe_ray.models.llm.prompts import Prompt
from qe_ray.models.protocol import Engine, Model, fingerprint
from qe_ray.options import ModelOptions

TEMPERATURES = (0, 0.3, 0.6)  # one for each attempt: at 0 again, an unusable answer would only come back
_MOST_IN_FLIGHT = 1000  # each is a thread and a socket


class LanguageModel(Model):
    """A model on a server. Its identity leaves out the URL, so that a server may move while its work is unfinished."""

    engine_name = "llm"

    def __init__(self, assignment: Assignment, served_name: str, options: ModelOptions) -> None:
        self.assignment, self.served_name, self.url = assignment, served_name, checked_url(options.llm_url)
        require_extra("llm", "An LLM", "openai")
        if options.llm_concurrency > _MOST_IN_FLIGHT:
            raise UserError(f"--llm-concurrency may be {_MOST_IN_FLIGHT:,} at most, not {options.llm_concurrency:,}.")
        self.name, self.concurrency = f"{assignment.kind}:{served_name}", options.llm_concurrency
        self.short_name = f"{assignment.kind}_{served_name.rpartition('/')[2]}"
        self.fields, self.details = assignment.fields, assignment.details

        if options.prompt is None:
            self.prompt = Prompt(assignment.template)
            self.accepts_reference = "ref_text" in self.prompt.fields
        else:
            self.prompt = Prompt.read(options.prompt, (*assignment.fields, *assignment.optional_fields))
            if "ref_text" in self.prompt.fields:
                self.fields = (*self.fields, "ref_text")
        prompt_id = fingerprint(self.prompt.template, json.dumps(assignment.schema))
        self.settings = f"prompt:{prompt_id[:8]}|temperature:{','.join(map(str, TEMPERATURES))}"
        self.identity = fingerprint(self.name, prompt_id, self.settings)

    def load(self) -> Engine:
        from qe_ray.models.llm.engine import LanguageEngine

        return LanguageEngine(self)
