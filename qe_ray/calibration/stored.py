"""Reads calibration.json, and refuses one that is damaged or cannot be meant."""

import json
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from qe_ray.calibration.conformal import MISSES, PROBABILITIES
from qe_ray.calibration.features import METRIC_KINDS, TEXT_KINDS
from qe_ray.errors import UserError
from qe_ray.tables.languages import Language, language, parse_language
from qe_ray.tables.locations import Location

FORMAT = 2
_LARGEST = 1e100  # leaves room to multiply stored numbers without overflow
_EPSILON_TOLERANCE = 4  # ε is kσ, but a user may try another by editing it alone
_WIDEST_UNFITTED = 2  # in σ; such buckets tie nearly every pair


class _Value(NamedTuple):
    description: str
    accepts: Callable[[Any], bool]


def _number(description: str, least: float, most: float = _LARGEST) -> _Value:
    return _Value(description, lambda value: type(value) in (int, float) and least <= value <= most)


# A shape is a _Value; [shape] for a list; {"*": shape} for any keys; or a shape for each key, where a key that ends
# in "?" may be missing or null.
_NUMBER = _number("a number", -_LARGEST)
_NUMBER_OR_NULL = _Value("a number or null", lambda value: value is None or _NUMBER.accepts(value))
_POSITIVE, _NOT_NEGATIVE = _number("a positive number", 1 / _LARGEST), _number("a number from 0 up", 0)
_SIZE = _Value("0 or a positive number", lambda value: _NOT_NEGATIVE.accepts(value) and not 0 < value < 1 / _LARGEST)
_SHARE = _number("a number from 0 to 1", 0, 1)
_COUNT = _Value("a whole number from 1 up", lambda value: type(value) is int and 1 <= value <= _LARGEST)
_POSITION = _Value("a whole number", lambda value: type(value) is int)
_TEXT = _Value("text", lambda value: isinstance(value, str))
_SWITCH = _Value("true or false", lambda value: isinstance(value, bool))
_INTERVAL = _Value(
    "two numbers", lambda value: isinstance(value, list) and len(value) == 2 and all(map(_NUMBER.accepts, value))
)
_CONTAINERS: dict[type, _Value] = {
    list: _Value("a list", lambda value: isinstance(value, list)),
    dict: _Value("an object", lambda value: isinstance(value, dict)),
}
_GAINS = {
    "coverage?": _SHARE,
    "tau_b_gain?": _NUMBER,
    "tau_b_gain_interval?": _INTERVAL,
    "tau_b_all_gain?": _NUMBER,
    "tau_b_all_gain_interval?": _INTERVAL,
}
_CURVE = {"k": [_NOT_NEGATIVE]} | {name: [_NUMBER_OR_NULL] for name in ("tau_b", "tau_b_all", "coverage")}
_WIDTH = {
    "sigma": _POSITIVE,
    "k": _NOT_NEGATIVE,
    "epsilon": _SIZE,
    "temperature?": _SIZE,
    "training?": {"at_grid_edge?": _SWITCH, "cross_validated?": {"*": _GAINS}, "curve?": _CURVE},
}
_METRIC = {"metric?": _TEXT, "column?": _TEXT, "signature?": {}, "lower_is_better?": _SWITCH}
_TERM = {"feature": _TEXT, "metric?": _POSITION, "weight": _number("a weight", -1e3, 1e3), "spread": _POSITIVE}
_FILE = _METRIC | {
    "languages": {"*": _WIDTH},
    "shared?": _WIDTH,
    "intervals?": {
        "*": {
            "knots": [_NUMBER],
            "quantiles": [[_NUMBER]],
            "lower_share": _SHARE,
            "covered": [_SHARE],
            "sources": _COUNT,
        }
    },
    "other_metrics?": [_METRIC],
    "human_lower_is_better?": _SWITCH,
    "combinations?": {"*": {"terms": [_TERM], "slope": _POSITIVE, "sigmas": [_NOT_NEGATIVE]}},
}


def read_stored(file: Location) -> dict[str, Any]:
    """The file's content, with its languages spelled our way. Raises ValueError with the reason if it is unsound."""
    with file.open() as binary:
        stored = json.loads(binary.read(), object_pairs_hook=_by_key)
    _check_shape(stored, {"format": _COUNT}, "")
    if stored["format"] > FORMAT:
        raise UserError(f"{file} has format {stored['format']}, from a later qe-ray. Upgrade qe-ray.")
    _check_shape(stored, _FILE, "")
    json.dumps(stored, ensure_ascii=False, allow_nan=False).encode()  # refuses what could not be printed or saved again
    stored["other_metrics"] = stored.get("other_metrics") or []
    for member, spelled in (("languages", language), ("combinations", language), ("intervals", _pair)):
        stored[member] = _by_key((stored.get(member) or {}).items(), spelled)
    if not stored["languages"]:
        raise ValueError("`languages` is empty")
    for code, width in stored["languages"].items():
        _check_width(width, code)
    if stored.get("shared"):
        _check_width(stored["shared"], "the shared width")
    for pair, model in stored["intervals"].items():
        _check_intervals(model, pair)
    for code, combination in stored["combinations"].items():
        _check_combination(combination, code, 1 + len(stored["other_metrics"]))
    return dict(stored)


def _by_key(members: Iterable[tuple[str, Any]], spelled: Callable[[str], str] = str) -> dict[str, Any]:
    """Refuses two members whose keys mean the same, since one of them would be lost."""
    result: dict[str, Any] = {}
    given_keys: dict[str, str] = {}
    for given, value in members:
        key = spelled(given)
        if key in result:
            raise ValueError(f"it has both {given_keys[key]} and {given}, but {key} can have only one entry")
        result[key], given_keys[key] = value, given
    return result


def _pair(pair: str) -> str:
    return "-".join((parse_language(side) or Language(side)).tag for side in pair.split("-"))


def _check_shape(value: Any, shape: Any, path: str) -> None:
    expected = shape if isinstance(shape, _Value) else _CONTAINERS[type(shape)]
    if not expected.accepts(value):
        raise ValueError(f"{path or 'its content'} is {json.dumps(value)[:40]}, not {expected.description}")
    if isinstance(shape, list):
        for index, item in enumerate(value):
            _check_shape(item, shape[0], f"{path}[{index}]")
    elif isinstance(shape, dict) and "*" in shape:
        for name, member in value.items():
            _check_shape(member, shape["*"], f"{path}.{name}")
    elif isinstance(shape, dict):
        for key, member_shape in shape.items():
            name = key.removesuffix("?")
            place = f"{path}.{name}" if path else name
            if key.endswith("?") and value.get(name) is None:
                continue
            if name not in value:
                raise ValueError(f"it lacks {place}")
            _check_shape(value[name], member_shape, place)


def _check_width(width: dict[str, Any], name: str) -> None:
    sigma, epsilon, expected = width["sigma"], width["epsilon"], width["k"] * width["sigma"]
    if epsilon and expected and not 1 / _EPSILON_TOLERANCE <= epsilon / expected <= _EPSILON_TOLERANCE:
        raise ValueError(f"epsilon for {name} is {epsilon:g}, but k × sigma is {expected:g}")
    if epsilon > _WIDEST_UNFITTED * sigma and not (width.get("training") and expected):
        raise ValueError(
            f"epsilon for {name} is {epsilon:g}, which would tie nearly all scores, since sigma is {sigma:g}"
        )
    curve = (width.get("training") or {}).get("curve")
    if curve and (not curve["k"] or any(len(curve[measure]) != len(curve["k"]) for measure in _CURVE)):
        raise ValueError(f"the training curve for {name} is incomplete")


def _check_intervals(model: dict[str, Any], pair: str) -> None:
    knots, quantiles = model["knots"], model["quantiles"]
    whole = 0 < len(knots) == len(quantiles) and len(model["covered"]) == len(MISSES)
    if not (whole and all(len(row) == len(PROBABILITIES) for row in quantiles)):
        raise ValueError(f"the intervals for {pair} are incomplete")
    if any(row != sorted(row) for row in (knots, *quantiles)):
        raise ValueError(f"the intervals for {pair} are out of order")


def _check_combination(combination: dict[str, Any], code: str, metrics: int) -> None:
    known: list[tuple[str, int | None]] = [(kind, metric) for kind in METRIC_KINDS for metric in range(metrics)]
    known += [(kind, None) for kind in TEXT_KINDS]
    for term in combination["terms"]:
        if (term["feature"], term.get("metric")) not in known:
            raise ValueError(f"the combination for {code} has an unknown or repeated feature, {term['feature']}")
        known.remove((term["feature"], term.get("metric")))
    if not combination["terms"] or len(combination["sigmas"]) != metrics:
        raise ValueError(f"the combination for {code} is incomplete")
