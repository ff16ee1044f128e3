"""Tables as CSV and LaTeX, in which labels stay text."""

import csv
import math
import os
from pathlib import Path
from typing import Any

import pandas as pd
from pylatexenc import latexencode

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_LATEX = latexencode.UnicodeToLatexEncoder(
    conversion_rules=[
        latexencode.UnicodeToLatexConversionRule(
            latexencode.RULE_DICT,
            {
                ord("⁺"): r"\textsuperscript{+}",
                ord("|"): r"\textbar",
                ord("["): "{[}",
                ord("*"): "{*}",
            },
        ),
        "defaults",
    ],
    unknown_char_warning=False,
)


def to_csv(table: pd.DataFrame, path: str | os.PathLike[str] | None = None) -> str:
    """The table as CSV, also written to `path` if given.

    Text that a spreadsheet would run as a formula gets an apostrophe in front.
    """

    def inert(cell: Any) -> Any:
        return (
            f"'{cell}"
            if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
            else cell
        )

    safe = table.map(inert).rename(columns=inert)
    return _written(
        safe.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"), path
    )


def to_latex(table: pd.DataFrame, path: str | os.PathLike[str] | None = None) -> str:
    """The table as a `tabular` that needs the booktabs package, also written to `path` if given."""
    numeric = [pd.api.types.is_numeric_dtype(kind) for kind in table.dtypes]

    def line(cells: Any) -> str:
        return " & ".join(map(_latex, cells)) + r" \\"

    lines = [
        r"\begin{tabular}{" + "".join("r" if right else "l" for right in numeric) + "}",
        r"\toprule",
        line(table.columns),
        r"\midrule",
        *map(line, table.itertuples(index=False)),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return _written("\n".join(lines) + "\n", path)


def number(value: float) -> str:
    """Four significant digits, and whole numbers without an exponent."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def _latex(cell: Any) -> str:
    if isinstance(cell, bool) or not isinstance(cell, int | float):
        return _LATEX.unicode_to_latex(str(cell))
    return "--" if math.isnan(cell) else "$" + number(cell).replace(",", "{,}") + "$"


def _written(text: str, path: str | os.PathLike[str] | None) -> str:
    if path is not None:
        Path(path).write_text(text, encoding="utf-8")
    return text
