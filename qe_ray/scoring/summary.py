"""What a job did, for people and for run.json."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from qe_ray.console import say
from qe_ray.errors import UserError
from qe_ray.formatting import counted
from qe_ray.scoring.assemble import FlagCounts
from qe_ray.scoring.units import Outcome

_NAMED_ROWS, _NAMED_SYSTEMS = 5, 30


class Wording(NamedTuple):
    """How a job's messages name what it works on, and what it does."""

    item: str
    doing: str
    done: str


SCORING = Wording("pair", "Scoring", "scored")


@dataclass
class JobSummary:
    """Counts of pairs are summed over the job's models."""

    rows: int = 0
    distinct_pairs: int = 0
    reused_pairs: int = 0
    scored_pairs: int = 0
    flags: FlagCounts = field(default_factory=Counter)
    actors: dict[tuple[str, str, str], Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def count(self, metric: str, outcome: Outcome) -> None:
        work: dict[str, Any] = {"pairs": outcome.pairs, "tokens": outcome.tokens, "seconds": outcome.seconds}
        self.actors[outcome.actor, outcome.device, metric].update(work)

    def for_record(self) -> dict[str, Any]:
        counts = {name: getattr(self, name) for name in ("rows", "distinct_pairs", "reused_pairs", "scored_pairs")}
        actors = [
            {"name": name, "device": device, "metric": metric, **work}
            | {f"{unit}_per_second": work[unit] / max(work["seconds"], 1e-9) for unit in ("pairs", "tokens")}
            for (name, device, metric), work in self.actors.items()
        ]
        return {"counts": counts | {"flags": self._flag_totals()}, "actors": actors}

    def say_flags(self) -> None:
        if not self.flags:
            return
        say(f"Flagged rows: {listed_flags(self._flag_totals())}")
        by_system: dict[str, dict[str, int]] = defaultdict(dict)
        for (system, flag), rows in self.flags.most_common():
            if system:
                by_system[system][flag] = rows
        for system, flags in list(by_system.items())[:_NAMED_SYSTEMS]:
            say(f"  {system}: {listed_flags(flags)}")
        if len(by_system) > _NAMED_SYSTEMS:
            say(f"  and rows of {counted(len(by_system) - _NAMED_SYSTEMS, 'more system')}")

    def _flag_totals(self) -> Counter[str]:
        totals: Counter[str] = Counter()
        for (_, flag), rows in self.flags.items():
            totals[flag] += rows
        return totals


def listed_flags(flags: Mapping[str, int]) -> str:
    """Each flag with its number of rows, as in `2 copy, 1 empty`."""
    return ", ".join(f"{rows:,} {flag}" for flag, rows in sorted(flags.items()))


def failure_sentences(failed: Mapping[bytes, str], where: Callable[[bytes], str], wording: Wording) -> list[str]:
    """Names the first few rows, each with its reason, and counts the rest."""
    sentences = [f"{where(key)} cannot be {wording.done}: {why}." for key, why in islice(failed.items(), _NAMED_ROWS)]
    if len(failed) > _NAMED_ROWS:
        sentences.append(f"{counted(len(failed) - _NAMED_ROWS, 'more row')} cannot be {wording.done} either.")
    return sentences


def unscorable(failed: Mapping[bytes, str], where: Callable[[bytes], str], wording: Wording = SCORING) -> UserError:
    option = "--on-error skip to `qe-ray score`" if wording == SCORING else "--on-error skip"
    sentences = " ".join(failure_sentences(failed, where, wording))
    return UserError(f"{sentences} Correct or remove such rows, or pass {option}.")
