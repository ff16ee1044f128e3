"""Checks of single values, with messages that name the field and the value."""

import difflib
import sys
import warnings
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PydanticUserError, TypeAdapter, ValidationError

Count = Annotated[int, Field(ge=1)]
Index = Annotated[int, Field(ge=0)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Probability = Annotated[float, Field(ge=0, le=1)]
Confidence = Annotated[float, Field(gt=0, lt=1)]
Span = NonNegative | Literal["true"]
Constants = Literal["theory", "experiment"]


@cache
def _adapter(hint: Any) -> TypeAdapter[Any] | None:
    try:
        return TypeAdapter(hint)
    except PydanticUserError:  # Arrays and the like, which their owners check.
        return None


def checked(name: str, value: Any, hint: Any) -> Any:
    """Return `value` as the type `hint`, so that 1e7 is an int and 2 a float, or raise."""
    adapter = _adapter(hint)
    if adapter is None:
        return value
    if getattr(value, "shape", None) == ():
        value = np.asarray(value).item()
    try:
        result = adapter.validate_python(value)
    except ValidationError as error:
        wanted = " or ".join(
            dict.fromkeys(e["msg"].removeprefix("Input should be ") for e in error.errors())
        )
        raise ValueError(f"{name} must be {wanted}, not {value!r}") from None
    # pydantic would read True as 1 and "2" as 2, which here is always a slip.
    if isinstance(value, bool | str) and type(result) in (int, float):
        raise ValueError(f"{name} must be a number, not {value!r}")
    return result


def unknown(what: str, name: object, known: Iterable[str]) -> ValueError:
    """The error for a name that is not among `known`, suggesting the nearest one."""
    by_lower_case = {option.lower(): option for option in known}
    wanted = str(name).lower().replace("+", "plus").replace("⁺", "plus")
    nearest = difflib.get_close_matches(wanted, by_lower_case, n=1)
    if nearest:
        return ValueError(f"unknown {what} {name!r}; did you mean {by_lower_case[nearest[0]]!r}?")
    options = ", ".join(by_lower_case.values()) or "none"
    return ValueError(f"unknown {what} {name!r}; the choices are: {options}")


def warn(message: str) -> None:
    """Warn at the line that called into the package."""
    package = str(Path(__file__).parents[1])
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
