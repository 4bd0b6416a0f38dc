"""Corpus BLEU and chrF, which follow from the sums of their segments' n-gram counts.

sacrebleu counts the n-grams. Its formulas take one corpus at a time, and a paired test needs 20,000 of
them, so they are written here for arrays. The tests hold both, and the paired test, to sacrebleu's own.
"""

from collections.abc import Sequence

import numpy as np

from qe_ray.evaluation.resampling import NORMAL_FROM

COUNTS = "ngram_counts"  # the detail column that a sacrebleu model writes
BLEU_COUNTS = 10  # the two lengths, then the matched and the total n-grams of orders 1 to 4
CHRF_COUNTS = 18  # the n-grams of the translation, of the reference and of both, for orders 1 to 6

_TRIALS, _SEED = 10_000, 12345  # those of `sacrebleu --paired-ar`
_TRIALS_AT_ONCE = 500
_CHRF_BETA = 2


def corpus_score(counts: np.ndarray) -> np.ndarray:
    """Summed counts, along the last axis, as BLEU or chrF from 0 to 100. Their number says which."""
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = _bleu(counts) if counts.shape[-1] == BLEU_COUNTS else _chrf(counts)
    return np.nan_to_num(scores)


def _bleu(counts: np.ndarray) -> np.ndarray:
    length, reference_length, matched, total = counts[..., 0], counts[..., 1], counts[..., 2:6], counts[..., 6:]
    unmatched = matched <= 0
    if unmatched.any():  # each order without a match counts half as much as the one before it
        matched = np.where(unmatched, 0.5 ** unmatched.cumsum(-1), matched)
    brevity_penalty = np.exp(np.minimum(0, 1 - reference_length / length))
    scores = 100 * brevity_penalty * (matched / total).prod(-1) ** 0.25
    return np.where(unmatched[..., 0] | (total[..., -1] <= 0), 0, scores)


def _chrf(counts: np.ndarray) -> np.ndarray:
    translation, reference, matched = counts[..., 0::3], counts[..., 1::3], counts[..., 2::3]
    present = (translation > 0) & (reference > 0)
    precision = np.where(present, matched / translation, 0).sum(-1) / present.sum(-1)
    recall = np.where(present, matched / reference, 0).sum(-1) / present.sum(-1)
    return np.asarray(100 * (1 + _CHRF_BETA**2) * precision * recall / (_CHRF_BETA**2 * precision + recall))


def corpus_p_values(counts: np.ndarray, rivals: Sequence[tuple[int, int]]) -> list[float]:
    """sacrebleu's approximate randomisation test for each two systems. `counts` is (segments, systems, counts).

    Each trial swaps the two systems' translations of about half of the segments. Unlike sacrebleu, a trial that
    equals the observed difference counts too, or two identical systems would differ at p = 0.0001.
    """
    totals = counts.sum(0)
    swapped = _swapped_sums(counts.reshape(len(counts), -1)).reshape(_TRIALS, *totals.shape)
    swapped = np.asfortranarray(swapped)  # the formulas work on one count of all trials at a time
    scores, p_values = corpus_score(totals), []
    for first, second in rivals:
        moved = swapped[:, first] - swapped[:, second]
        differences = corpus_score(totals[first] - moved) - corpus_score(totals[second] + moved)
        as_large = np.abs(differences) >= abs(scores[first] - scores[second]) - 1e-9
        p_values.append((int(as_large.sum()) + 1) / (_TRIALS + 1))
    return p_values


def _swapped_sums(counts: np.ndarray) -> np.ndarray:
    """(segments, k) -> (trials, k): the sums over the segments that each trial swaps."""
    generator = np.random.default_rng(_SEED)
    if len(counts) > NORMAL_FROM:
        return generator.multivariate_normal(counts.sum(0) / 2, counts.T @ counts / 4, _TRIALS, "ignore", method="eigh")
    swaps = generator.integers(2, size=(_TRIALS, len(counts)), dtype=bool)
    return np.concatenate([block @ counts for block in np.split(swaps, _TRIALS // _TRIALS_AT_ONCE)])
