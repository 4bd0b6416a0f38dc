"""The table for a paper: a row for each system and a column for each metric."""

from itertools import groupby

from qe_ray.decisions.comparison import Comparison
from qe_ray.decisions.comparison_tables import (
    MetricLabel,
    SystemLine,
    metrics_legend,
    signature_notes,
    system_lines,
    unranked_notes,
)
from qe_ray.formatting import Latex, csv_table, latex_table, latex_text, placed


def as_csv(comparison: Comparison) -> str:
    """The marks have columns of their own, so that a spreadsheet reads the scores as numbers."""
    lines, metrics = system_lines(comparison), comparison.metrics
    header = ["system", *(metric.title for metric in metrics)]
    table = [[line.system["short_name"], *(_csv_score(line, metric) for metric in metrics)] for line in lines]
    if comparison.against_baseline is not None:
        for metric in metrics:
            header += [f"{metric.title} vs baseline", f"{metric.title} corrected p"]
            for line, cells in zip(lines, table, strict=True):
                cells += _csv_marks(line, metric)
    if any(line.system["not_ranked"] for line in lines):
        header.append("not ranked")
        for line, cells in zip(lines, table, strict=True):
            cells.append(line.system["not_ranked"] or "")
    return csv_table(*placed([line.system for line in lines], header, table))


def _csv_score(line: SystemLine, metric: MetricLabel) -> str:
    return "" if line.score(metric) is None else metric.number(line.score(metric))


def _csv_marks(line: SystemLine, metric: MetricLabel) -> list[str]:
    if test := line.baseline_tests.get(metric.name):
        return [test["verdict"] or "not significant", f"{test['p_corrected']:.4f}"]
    return ["baseline" if line.is_baseline else "", ""]


def as_latex(comparison: Comparison) -> str:
    """A booktabs table for each language pair, then comments with what the caption needs."""
    titles = [_latex_title(metric) for metric in comparison.metrics]
    tables = []
    for (pair, by), group in groupby(system_lines(comparison), lambda line: (line.system["pair"], line.system["by"])):
        lines = list(group)
        places = [place for place in (pair, by) if place not in ("all", None)]
        corner = f"System ({', '.join(places)})" if places else "System"
        columns = [_latex_column(lines, metric) for metric in comparison.metrics]
        rows = list(zip(map(_latex_name, lines), *columns, strict=True))
        tables.append(latex_table([corner, *titles], rows, "l" + "r" * len(columns)))
    notes = ["The best score is bold."]
    if comparison.against_baseline is not None:
        notes.append(metrics_legend(comparison))
    notes += [f"Dagger: {note}" for note in unranked_notes(comparison.systems.to_pylist())]
    comments = ["% " + " ".join(note.split()) for note in notes + signature_notes(comparison)]
    return "\n\n".join([*tables, "\n".join(comments)])


def _latex_title(metric: MetricLabel) -> str:
    return Latex(latex_text(metric.title) + r"~$\downarrow$") if metric.lower_is_better else metric.title


def _latex_name(line: SystemLine) -> str:
    return Latex(latex_text(line.name) + r"$^\dagger$") if line.system["not_ranked"] else line.name


def _latex_column(lines: list[SystemLine], metric: MetricLabel) -> list[str]:
    leaders = [line.score(metric) for line in lines if line.cluster(metric) == 1]
    choose_best = min if metric.lower_is_better else max
    best = choose_best((score for score in leaders if score is not None), default=None)
    cells: list[str] = []
    for line in lines:
        cell = "--" if line.score(metric) is None else metric.number(line.score(metric)).replace("-", "$-$")
        if line.cluster(metric) == 1 and metric.number(line.score(metric)) == metric.number(best):
            cell = rf"\textbf{{{cell}}}"
        if line.verdict(metric):
            cell += r"\rlap{$^*$}"  # takes no width, so that the digits stay aligned
        cells.append(Latex(cell))
    return cells
