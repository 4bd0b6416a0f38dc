"""BLEU and chrF, as sacrebleu computes them with its default settings.

A row's score is that of `sacrebleu --sentence-level`. Its n-gram counts go into a column beside it, because
a system's score follows from their sums: see evaluation/corpus.py.
"""

from __future__ import annotations

import re
from collections import defaultdict
from functools import cache
from typing import Any

import sacrebleu

from qe_ray.errors import UserError
from qe_ray.evaluation.corpus import COUNTS
from qe_ray.models.protocol import Model, Prediction, Rows
from qe_ray.options import ModelOptions
from qe_ray.tables.languages import language

_SPECIAL_TOKENIZERS = {"zh": "zh", "ja": "ja-mecab", "ko": "ko-mecab"}  # as `sacrebleu --language-pair` chooses them
_HAN_OR_KANA = re.compile("[\u3040-\u30ff\u3400-\u9fff]")


def open_model(name: str, options: ModelOptions) -> Model:
    return Sacrebleu(name.lower())


class Sacrebleu(Model):
    """`bleu` or `chrf`: the overlap of a translation with its reference, from 0 to 100."""

    engine_name = "sacrebleu"
    libraries = ("sacrebleu",)
    precision = "fp64"
    bytes_per_second = 1_000_000
    by_source = True  # the rows of one reference then arrive together, and it is counted once

    def __init__(self, name: str) -> None:
        self.name, self.details = name, {COUNTS: list[int]}
        if name == "bleu":
            self.fields = ("tgt_text", "ref_text", "tgt_lang")
            exceptions = ", ".join(f"tok:{tokenizer} for {code}" for code, tokenizer in _SPECIAL_TOKENIZERS.items())
            signature = f"{sacrebleu.BLEU(references=[['']]).get_signature()}; {exceptions}"
        else:
            self.fields = ("tgt_text", "ref_text")
            signature = str(sacrebleu.CHRF(references=[[""]]).get_signature())
        self.identity = self.settings = f"sacrebleu:({signature})"

    def load(self) -> SacrebleuEngine:
        return SacrebleuEngine(self.name)


class SacrebleuEngine:
    """Scores rows one by one. sacrebleu has no public way to a segment's counts, so this calls private methods."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._metric = cache(self._new_metric)

    def predict(self, rows: Rows) -> Prediction:
        translations = rows["tgt_text"]
        by_reference = defaultdict(list)  # systems share references, whose n-grams need counting only once
        for row, reference in enumerate(rows["ref_text"]):
            by_reference[reference, rows["tgt_lang"][row] if self._name == "bleu" else ""].append(row)
        if self._name == "bleu":
            _refuse_unspaced([reference for reference, code in by_reference if not code])
        scores, counts = {}, {}
        for (reference, code), shared_rows in by_reference.items():
            metric = self._metric(code)
            ngrams = metric._cache_references([[reference]])[0]
            for row in shared_rows:
                counts[row] = metric._compute_segment_statistics(metric._preprocess_segment(translations[row]), ngrams)
                scores[row] = metric._compute_score_from_stats(counts[row]).score
        order = range(len(translations))
        return Prediction([scores[row] for row in order], extras={COUNTS: [counts[row] for row in order]})

    def _new_metric(self, code: str) -> Any:
        if self._name == "chrf":
            return sacrebleu.CHRF()
        target = language(code) if code else ""
        try:
            return sacrebleu.BLEU(tokenize=_SPECIAL_TOKENIZERS.get(target), effective_order=True)
        except RuntimeError as error:
            raise UserError(
                f"BLEU needs MeCab to split {target} into words. Run: pip install 'sacrebleu[{target}]'"
            ) from error


def _refuse_unspaced(references: list[str]) -> None:
    """The default tokenizer would take each Chinese or Japanese clause for one word, and give a BLEU near 0."""
    text = "".join(references)
    if len(_HAN_OR_KANA.findall(text)) > len(text) / 3:
        raise UserError(
            "The references are in Chinese or Japanese, which BLEU must split into words in its own way. "
            "Give the language with --tgt-lang zh or --tgt-lang ja."
        )
