"""Telling that DuckDB would detect the same columns in several text files, without asking it.

Its detection costs several times what reading does. A file's shape is a pattern for each column
that allows only plain spellings of one type, and that one of its first lines has called for. Files
of one shape are detected alike. A file with anything doubtful in it has no shape.
"""

from __future__ import annotations

import csv
import json
import re
from abc import ABC, abstractmethod
from functools import lru_cache, reduce
from typing import Any, NamedTuple

_LINES_SAMPLED = 1000  # well within the first batch that DuckDB looks at
_MOST_PATTERNS = 40  # each takes milliseconds to compile
_SEPARATORS = ",;|\t"

# In JSON, integers of one sign are detected as narrower than those of both.
_NATURAL = r"0|[1-9]\d{0,14}+"
_NEGATIVE = r"-[1-9]\d{0,14}+"
_INTEGER = f"{_NATURAL}|{_NEGATIVE}"
_FRACTION = rf"-?(?:{_NATURAL})(?:\.\d{{1,20}}+)?(?:[eE][-+]?\d\d?)?"
_NUMBERS = (_NATURAL, _NEGATIVE, _INTEGER, _FRACTION)
_BOOLEAN = "(?i:true|false)"
_TEXT, DOUBTFUL = "text", "(?!)"  # the second might be taken for something else

_UUID = "-".join(f"[0-9a-f]{{{n}}}" for n in (8, 4, 4, 4, 12))
_DAY = (  # one that does not exist would make its column text
    r"[12]\d(?:\d\d-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)"
    r"|(?:0[13578]|1[02])-31)|(?:0[48]|[2468][048]|[13579][26])-02-29)"
)
_CLOCK = r"(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d"
_MOMENT = re.compile(rf"{_DAY}(?:([ T]){_CLOCK}(?:\.(\d{{1,6}}))?(Z|[-+]\d\d:00)?)?", re.ASCII)
_LOOKS_TYPED = re.compile(
    r"[\s+.{-]*(?:$|\d+(?:e\d+)?$|\d+(?:[\W_]|e[-+])|0x|0b[01_]+\s*$|[\da-f-]{32}"
    r"|(?:t|f|y|n|true|false|yes|no|on|off|null|nan|inf|infinity|epoch)\s*$)",
    re.ASCII | re.IGNORECASE,
)
_BARE = {kind: re.compile(kind, re.ASCII) for kind in (_INTEGER, _FRACTION, _BOOLEAN)}
_QUOTED_NUMBER = re.compile(r"[\d.]{0,19}", re.ASCII)  # in JSON, that stays text


class Items(NamedTuple):
    shape: Shape


class Fields(NamedTuple):
    names: tuple[str, ...]
    shapes: tuple[Shape, ...]


Shape = str | Items | Fields | None  # a pattern, a list, an object, or only nulls


class NoShapeError(ValueError):
    pass


def bare_shape(text: str) -> str:
    """Of a value that has no quotes to say whether it is text."""
    for kind, pattern in _BARE.items():
        if pattern.fullmatch(text):
            return kind
    return _text_shape(text)


@lru_cache(1024)
def _text_shape(text: str) -> str:
    if not _LOOKS_TYPED.match(text):
        return _TEXT
    if moment := _MOMENT.fullmatch(text):  # only this very spelling of one
        between, digits, zone = moment.groups("")
        fraction = digits and rf"\.\d{{{len(digits)}}}"
        return f"{_DAY}{between and between + _CLOCK}{fraction}{re.escape(zone)}"
    return _UUID if re.fullmatch(_UUID, text) else DOUBTFUL


@lru_cache(1024)
def _merged(one: Shape, other: Shape) -> Shape:
    match one, other:
        case None, _:
            return other
        # Text must be so from its first value on: dates would set the other columns' format.
        case _ if other in (None, one) or one == _TEXT:
            return one
        case _ if one in _NUMBERS and other in _NUMBERS:
            return _FRACTION if _FRACTION in (one, other) else _INTEGER
        case Items(a), Items(b):
            return Items(_merged(a, b))
        case Fields(names, a), Fields(others, b) if names == others:
            return Fields(names, tuple(map(_merged, a, b)))
    raise NoShapeError


class Format(ABC):
    _line_end = "\n"

    def __init__(self) -> None:
        self._patterns: dict[Shape, re.Pattern[str]] = {}

    def shape_of(self, text: str) -> Shape:
        """None if it has none. Only lines that widen it are parsed; a pattern skips the rest."""
        shape: Shape = None
        text += "" if text.endswith("\n") else self._line_end
        plain = self._plain(text)
        try:
            at = self._first_row(text)
            while at < len(text):
                shape = _merged(shape, self._row(text[at : text.index("\n", at)]))
                rows = self._rows(shape).match(plain, at)
                if not rows or text.count("\n", 0, at) > _LINES_SAMPLED:
                    return None
                at = rows.end()
        except (ValueError, csv.Error, RecursionError):
            return None
        return shape

    def _rows(self, shape: Shape) -> re.Pattern[str]:
        if shape not in self._patterns:
            if len(self._patterns) == _MOST_PATTERNS or not isinstance(shape, Fields):
                raise NoShapeError
            self._patterns[shape] = re.compile(self._lines(shape), re.ASCII)
        return self._patterns[shape]

    def _first_row(self, text: str) -> int:
        return 0

    def _plain(self, text: str) -> str:
        """As the patterns are to see it, at the same length."""
        return text

    @abstractmethod
    def _row(self, line: str) -> Shape: ...

    @abstractmethod
    def _lines(self, shape: Fields) -> str:
        """A pattern for one or more."""


class JsonLines(Format):
    def _plain(self, text: str) -> str:
        """With no escapes, a string ends at the next quote, which is much quicker to find."""
        return re.sub(r"\\.", "\0\0", text) if "\\" in text else text

    def _row(self, line: str) -> Shape:
        return self._of(json.loads(line))

    def _of(self, value: Any) -> Shape:
        match value:
            case str():
                shape = _TEXT if _QUOTED_NUMBER.fullmatch(value) else _text_shape(value)
                return shape if shape == _TEXT else f'"{shape}"'
            case bool():
                return _BOOLEAN
            case int():
                return _NEGATIVE if value < 0 else _NATURAL
            case float():
                return _FRACTION
            case dict():
                return Fields(tuple(value), tuple(map(self._of, value.values())))
            case list():
                return Items(reduce(_merged, map(self._of, value[:_LINES_SAMPLED]), None))
        return None

    def _lines(self, shape: Fields) -> str:
        """Later lines repeat the first one's keys and spacing, which is twice as quick to match."""
        members = list(enumerate(self._members(shape)))
        first = "".join(f"(?P<key{n}>{key}){value}" for n, (key, value) in members)
        later = "".join(f"(?P=key{n}){value}" for n, (_, value) in members)
        return rf"\{{{first}\}}\r?\n(?>\{{{later}\}}\r?\n)*+"

    def _object(self, fields: Fields) -> str:
        return rf"\{{{''.join(key + value for key, value in self._members(fields))}\}}"

    def _members(self, fields: Fields) -> list[tuple[str, str]]:
        """For each, the pattern of all that comes before its value, and that of the value."""
        return [
            (f'{", ?+" * bool(n)}"{re.escape(name)}": ?+', self._value(shape))
            for n, (name, shape) in enumerate(zip(*fields, strict=True))
        ]

    def _value(self, shape: Shape) -> str:
        match shape:
            case None:
                return "null"
            case Items(inner):
                shape = rf"\[(?:{self._value(inner)}(?>, ?+{self._value(inner)})*+)?\]"
            case Fields():
                shape = self._object(shape)
            case _ if shape == _TEXT:
                shape = '"[^"]*+"'
        return f"(?:{shape}|null)"


class Csv(Format):
    """Files with the same header as the first."""

    def __init__(self, first: str) -> None:
        super().__init__()
        self._header = first[: first.index("\n") + 1]
        self._line_end = "\r\n" if self._header.endswith("\r\n") else "\n"
        (self.separator,) = (each for each in _SEPARATORS if each in self._header)
        self.names = tuple(self._header.rstrip("\r\n").split(self.separator))
        if any(bare_shape(name) != _TEXT or re.search(r"[\"'#\\]", name) for name in self.names):
            raise NoShapeError

    def _first_row(self, text: str) -> int:
        if not text.startswith(self._header):
            raise NoShapeError
        return len(self._header)

    def _row(self, line: str) -> Shape:
        (cells,) = csv.reader([line], delimiter=self.separator)
        if len(cells) != len(self.names):
            raise NoShapeError
        return Fields(self.names, tuple(bare_shape(cell) if cell else None for cell in cells))

    def _lines(self, shape: Fields) -> str:
        # Text holds nothing that could pass for another separator, a quote or a comment.
        odd = rf"""{_SEPARATORS.replace(self.separator, "")}"'#\\\r\n"""
        text = f'"(?>[^{odd}]|"")++"|[^{self.separator}{odd}]*+'
        # An empty choice is tried much faster than an optional group.
        cells = (f"(?:{text if cell == _TEXT else cell or DOUBTFUL}|)" for cell in shape.shapes)
        return f"(?>{re.escape(self.separator).join(cells)}{self._line_end})++"
