"""Tables as CSV and LaTeX, in which labels stay text."""

import csv
import os
from collections.abc import Iterable, Iterator
from itertools import groupby
from numbers import Real
from pathlib import Path
from typing import Any

import pandas as pd

from scaljax.analysis.ranking import Entry
from scaljax.analysis.text import Labels, Math, checked_labels, formula, latex, number

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def to_csv(table: pd.DataFrame, path: str | os.PathLike[str] | None = None) -> str:
    """The table as CSV, also written to `path` if given.

    Text that a spreadsheet would run as a formula gets an apostrophe in front. Each column from
    `table` becomes three, with all their digits.

    >>> agents = [sj.agents.SCALPlus(7.0), sj.agents.UCRL2()]
    >>> results = sj.run(agents, sj.envs.RiverSwim(), horizon=1e4, seeds=5)
    >>> sj.analysis.to_csv(sj.analysis.table(results)).splitlines()[0]
    '"agent","regret mean","regret margin","regret best"'
    """

    def inert(cell: Any) -> Any:
        cell = str(cell) if isinstance(cell, Math | Entry) else cell
        return (
            f"'{cell}"
            if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
            else cell
        )

    columns = [column for _, column in _stubs(table).items()]
    for heading, column in table.reset_index(drop=True).items():
        name = " ".join(map(str, heading)).strip() if isinstance(heading, tuple) else heading
        if _holds_entries(column):
            for field in ("mean", "margin", "best"):
                columns.append(
                    pd.Series([getattr(e, field) for e in column], name=f"{name} {field}")
                )
        else:
            columns.append(column.rename(name))
    safe = pd.concat(columns, axis=1).map(inert).rename(columns=inert)
    return _written(
        safe.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"), path
    )


def to_latex(
    table: pd.DataFrame, path: str | os.PathLike[str] | None = None, *, labels: Labels | None = None
) -> str:
    r"""The table as a `tabular` that needs the booktabs package, also written to `path` if given.

    `labels` maps any heading or label to the text, or the `Math`, that replaces it.

    >>> agents = [sj.agents.SCALPlus(7.0), sj.agents.UCRL2()]
    >>> results = sj.run(agents, sj.envs.RiverSwim(), horizon=1e4, seeds=5)
    >>> text = sj.analysis.to_latex(sj.analysis.table(results), labels={"agent": "learner"})
    >>> print(text.splitlines()[2])
    learner & regret \\
    """
    labels, stubs = checked_labels(labels), _stubs(table)
    body = [_column(column, labels) for _, column in table.items()]
    right = [pd.api.types.is_numeric_dtype(c) or _holds_entries(c) for _, c in table.items()]
    lines = [
        r"\begin{tabular}{" + "l" * stubs.shape[1] + "".join("lr"[r] for r in right) + "}",
        r"\toprule",
        *_headings(table.columns, list(stubs), labels),
        r"\midrule",
    ]
    outer_before: list[str] = []
    for place, row in enumerate(stubs.astype(object).to_numpy()):
        names = [_label(name, labels) for name in row]
        outer = names[:-1]
        if place and outer != outer_before:
            lines.append(r"\addlinespace")
        elif place:
            names[:-1] = [""] * len(outer)
        lines.append(_line([*names, *(column[place] for column in body)]))
        outer_before = outer
    return _written("\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""]), path)


def _stubs(table: pd.DataFrame) -> pd.DataFrame:
    """The index as columns, unless it only numbers the rows."""
    if not isinstance(table, pd.DataFrame):
        kind = type(table).__name__
        raise ValueError(f"table must be a DataFrame, as `table` and `summary` give, not a {kind}")
    levels = [
        pd.Series(level).rename("" if level.name is None else level.name)
        for level in map(table.index.get_level_values, range(table.index.nlevels))
        if level.name is not None or not pd.api.types.is_integer_dtype(level)
    ]
    return pd.concat([pd.DataFrame(index=range(len(table))), *levels], axis=1)


def _holds_entries(column: pd.Series) -> bool:
    return len(column) > 0 and all(isinstance(cell, Entry) for cell in column)


def _headings(columns: pd.Index, stubs: list[Any], labels: Labels) -> Iterator[str]:
    """A line for each level of the columns, under the level's name where its values need one."""
    paths: list[list[str]] = [[] for _ in columns]
    for level, name in enumerate(columns.names):
        named = name not in (None, "agent", "env")
        for path, value in zip(paths, columns.get_level_values(level), strict=True):
            path += [_label(name, labels)] * named + [_label(value, labels)]
    for depth in range(1, len(paths[0]) if paths else 0):
        cells, rules, first = [""] * len(stubs), "", len(stubs) + 1
        for path, run in groupby(path[:depth] for path in paths):
            width = len(list(run))
            cells.append(rf"\multicolumn{{{width}}}{{c}}{{{path[-1]}}}")
            rules += rf"\cmidrule(lr){{{first}-{first + width - 1}}}"
            first += width
        yield from (_line(cells), rules)
    yield _line([*(_label(name, labels) for name in stubs), *(path[-1] for path in paths)])


def _column(column: pd.Series, labels: Labels) -> list[str]:
    margins = [cell.digits()[1] for cell in column if isinstance(cell, Entry)]
    widest = max(margins, key=len, default="")
    return [_entry(c, widest) if isinstance(c, Entry) else _cell(c, labels) for c in column]


def _entry(entry: Entry, widest: str) -> str:
    """Padded to the widest margin of its column, so that the ± signs line up."""
    mean, margin = entry.digits()
    if not mean:
        return "--"
    text = rf"\mathbf{{{formula(mean)}}}" if entry.best else formula(mean)
    if margin:
        padding = formula(widest[: len(widest) - len(margin)])
        text += r" \pm " + rf"\phantom{{{padding}}}" * bool(padding) + formula(margin)
    elif widest:
        text += rf"\phantom{{{{}} \pm {formula(widest)}}}"
    return f"${text}$"


def _label(value: Any, labels: Labels) -> str:
    """A heading. As a number it keeps the digits that tell it from its neighbours."""
    if isinstance(value, Real) and not isinstance(value, bool) and not pd.isna(value):
        return f"${formula(f'{value:,.12g}')}$"
    return _cell(value, labels)


def _cell(value: Any, labels: Labels) -> str:
    if pd.isna(value) is True:
        return "--"
    if isinstance(value, Real) and not isinstance(value, bool):
        return f"${formula(number(float(value)))}$"
    return latex(value if isinstance(value, Math) else labels.get(str(value), str(value)))


def _line(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _written(text: str, path: str | os.PathLike[str] | None) -> str:
    if path is not None:
        Path(path).write_text(text, encoding="utf-8")
    return text
