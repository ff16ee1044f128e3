"""Statistics and tables, as plain functions of the results."""

from scaljax.analysis.statistics import compare, exponent, summary
from scaljax.analysis.tables import to_csv, to_latex

__all__ = ["compare", "exponent", "summary", "to_csv", "to_latex"]
