"""Charts as SVG. Matplotlib escapes their text and leaves it to the browser's fonts."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

_BLUE, _ORANGE, _GREY = "#1f63b0", "#d9730d", "#7b8694"
_BAND_COLOURS = ("#c0392b", "#f0ad4e", "#8fbce6", _BLUE)
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "qe-ray",
    "text.parse_math": False,  # a $ in a system's name is a dollar sign
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "legend.frameon": False,
}
_LABEL_CHARACTERS = 24


def _svg(title: str, x_label: str, draw: Callable[[Any], object], names: Sequence[str] = ()) -> str:
    """`names` label the rows of a chart that has one for each."""
    import matplotlib
    from matplotlib.backends.backend_svg import FigureCanvasSVG
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):  # type: ignore[arg-type]
        height = 1.0 + 0.22 * len(names) if names else 2.9
        figure = Figure((5.4, height))
        figure.subplots_adjust(0.33 if names else 0.11, 0.5 / height, 0.89, 1 - 0.35 / height)
        axes = figure.add_subplot(title=title, xlabel=x_label)
        draw(axes)
        if names:
            short = [name if len(name) <= _LABEL_CHARACTERS else "…" + name[1 - _LABEL_CHARACTERS :] for name in names]
            axes.set_yticks(range(len(names)), short)
            axes.set_ylim(len(names) - 0.4, -0.6)
        text = io.StringIO()
        FigureCanvasSVG(figure).print_svg(text, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]


def width_curve(title: str, epsilons: np.ndarray, curve: Mapping[str, Any], chosen: float | None) -> str:
    def draw(axes: Any) -> None:
        tau_b, tau_b_all, coverage = (100 * np.array(curve[name], float) for name in ("tau_b", "tau_b_all", "coverage"))
        lines = axes.plot(epsilons, tau_b, color=_BLUE, label="tau_b")
        lines += axes.plot(epsilons, tau_b_all, color=_ORANGE, linestyle="--", label="tau_b_all")
        right = axes.twinx()
        lines += right.plot(epsilons, coverage, color=_GREY, linestyle=":", label="coverage")
        right.set(ylim=(0, 102), ylabel="coverage (%)")
        right.spines["right"].set_visible(True)
        if chosen is not None:
            lines.append(axes.axvline(chosen, color="black", linewidth=0.7, label="ε*"))
        right.legend(
            handles=lines, loc="lower right", bbox_to_anchor=(1.1, 0.99), ncols=4, handlelength=1.2, columnspacing=0.8
        )

    return _svg(title, "bucket width ε", draw)


def histogram(title: str, label: str, values: np.ndarray, human: bool = False) -> str:
    colour = _ORANGE if human else _BLUE
    counts, edges = np.histogram(values[~np.isnan(values)], 40)
    return _svg(title, label, lambda axes: axes.stairs(counts, edges, fill=True, color=colour))


def ranking(title: str, label: str, systems: Sequence[Mapping[str, Any]]) -> str:
    """Neighbouring clusters differ in colour, and a system that is not ranked is grey."""

    def draw(axes: Any) -> None:
        for row, system in enumerate(systems):
            colour = _GREY if system["cluster"] is None else (_ORANGE, _BLUE)[system["cluster"] % 2]
            axes.plot([system["low"], system["high"]], [row, row], color=colour)
            axes.plot(system["mean"], row, "o", color=colour, markersize=4)

    return _svg(title, label, draw, [system["short_name"] for system in systems])


def bands(title: str, systems: Sequence[str], shares: np.ndarray, names: Sequence[str]) -> str:
    """`shares` has systems down and bands across, the worst band first."""

    def draw(axes: Any) -> None:
        starts = shares.cumsum(1) - shares
        for band, (name, colour) in enumerate(zip(names, _BAND_COLOURS, strict=True)):
            axes.barh(range(len(systems)), 100 * shares[:, band], left=100 * starts[:, band], color=colour, label=name)
        axes.legend(
            loc="lower right", bbox_to_anchor=(1.17, 0.98), ncols=4, handlelength=0.8, columnspacing=0.6, fontsize=8
        )

    return _svg("", f"{title}: % of segments", draw, systems)
