"""Planners for the average-reward criterion."""

from scaljax.planning.dense import extended_value_iteration, scopt
from scaljax.planning.iteration import Plan, value_iteration

__all__ = ["Plan", "extended_value_iteration", "scopt", "value_iteration"]
