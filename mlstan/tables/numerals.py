"""Numbers written as text, with either decimal mark and with optional thousands separators."""

import re
from collections.abc import Collection, Sequence

_USUAL_DELIMITERS = frozendict({".": ",", ",": ";"})
_OTHER_MARKS = frozendict({".": ",", ",": "."})
_NUMBER_PATTERNS = {
    mark: re.compile(
        rf"[-+]?(((\d+|[1-9]\d{{0,2}}(?P<group>[{other} '\u2019])\d{{3}}((?P=group)\d{{3}})*)"
        rf"([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?|inf|infinity)",
        re.IGNORECASE | re.ASCII,
    )
    for mark, other in _OTHER_MARKS.items()
}
_FLOAT_TRANSLATIONS = {
    mark: str.maketrans(mark, ".", other + " '\u2019") for mark, other in _OTHER_MARKS.items()
}


def list_decimal_marks(texts: Collection[str]) -> list[str]:
    """Return each decimal mark with which all of `texts` are numbers."""
    return [mark for mark, regex in _NUMBER_PATTERNS.items() if all(map(regex.fullmatch, texts))]


def convert_numeral(text: str, decimal: str) -> float:
    """Return the value of `text`, which is a number with the decimal mark `decimal`."""
    return float(text.translate(_FLOAT_TRANSLATIONS[decimal]))


def infer_decimal_mark(
    texts: Sequence[str], other_column_marks: Collection[str], delimiter: str
) -> str | None:
    """Return the decimal mark of `texts` that are numbers with either, or None if it is unknown.

    `other_column_marks` are the marks that the table's other columns use unambiguously, and
    `delimiter` is that of a CSV file.
    """
    marked_texts = [text for text in texts if "." in text or "," in text]
    mark, other_mark = (".", ",") if "." in marked_texts[0] else (",", ".")
    if not all(mark in text for text in marked_texts):
        return None
    if set(other_column_marks) == {mark}:
        return mark
    has_integers = any(text.strip("0") and mark not in text for text in texts)
    if other_mark in other_column_marks:
        fits_delimiter = delimiter == _USUAL_DELIMITERS[other_mark] or (
            has_integers and delimiter != _USUAL_DELIMITERS[mark]
        )
        return other_mark if fits_delimiter and mark not in other_column_marks else None
    # No format of decimals gives both 950 and 1.200.
    may_be_thousands = has_integers and (
        delimiter != "," or any(text.endswith("0") for text in marked_texts)
    )
    return "." if mark == "." and delimiter != ";" and not may_be_thousands else None
