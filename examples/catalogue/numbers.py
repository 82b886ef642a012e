"""Numbers as spreadsheets write them: 1234.5, 1,234.50, 1.234,50 or 1 234,50."""

import re
from decimal import Decimal

LARGEST = 10**9

_GROUPING = re.compile(r"[\s'\u2019]")  # spaces and apostrophes can only separate thousands
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_NUMBER = re.compile(
    r"""(?P<whole> \d* | [1-9]\d{0,2} (?P<group>[.,_]) \d{3} (?:(?P=group)\d{3})* )
        (?: (?!(?P=group)) [.,] (?P<fraction>\d+) )?""",
    re.VERBOSE,
)


def read_number(column: str, text: str, places: int) -> int:
    """In units of the last decimal place, so cents for 2. Raises ValueError, and never guesses."""
    if not text:
        raise ValueError(f"the {column} is empty")
    shown = f"the {column} {text[:40]!r}"
    # 1,500 is 1500 or 1.5. As a count it can only be the first, but 2.000 could still be 2.
    if _AMBIGUOUS.fullmatch(text):
        if not places and not text.endswith("000"):
            return int(re.sub("[.,]", "", text))
        raise ValueError(f"{shown} is ambiguous: write it without a thousands separator or a third decimal")
    match = _NUMBER.fullmatch(_GROUPING.sub("_", text.removeprefix("+")))
    if not match or not match[0]:
        raise ValueError(f"{shown} is not a number from 0 up")
    value = Decimal(f"0{re.sub('[.,_]', '', match['whole'])}.{match['fraction'] or 0}")
    if value > LARGEST:
        raise ValueError(f"{shown} is over {LARGEST:,}")
    if value != round(value, places):
        raise ValueError(
            f"{shown} has over {places} decimals" if places else f"{shown} is not a whole number"
        )
    return int(value.scaleb(places))
