"""Shortens the long numbers of a search, such as 0.0011290971871298712, for a group's name."""

import re
from collections.abc import Collection

_DECIMAL = re.compile(r"(?<![\w./\\=])\d+\.\d+(?:e[-+]?\d+)?(?![\w./\\])")  # not inside a path
_TYPED_DIGITS = 5  # a person chose a number of up to this many, so it stays


def rounded(values: Collection[str]) -> dict[str, str]:
    """Each of one key's spelled values, with as few digits as still tell them all apart."""
    for digits in range(3, 17):
        short = {value: _with_digits(value, digits) for value in values}
        if len(set(short.values())) == len(short):
            return short
    return {value: value for value in values}


def _with_digits(value: str, digits: int) -> str:
    def shorten(match: re.Match[str]) -> str:
        significant = match[0].partition("e")[0].replace(".", "").lstrip("0")
        if len(significant) <= _TYPED_DIGITS:
            return match[0]
        # What matters in a discount is its distance to 1, which comes after the nines.
        nines = re.match(r"0\.9(9*)", match[0])
        whole_digits = len(match[0].partition(".")[0])
        return f"{float(match[0]):.{max(digits + (len(nines[1]) if nines else 0), whole_digits)}g}"

    return _DECIMAL.sub(shorten, value)
