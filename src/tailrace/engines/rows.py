"""Rows of Tailrace's own tables: from Python's values to what every driver takes, and back."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC
from typing import Any

from tailrace.engines.engine import Engine
from tailrace.engines.tables import Field, Layout


def _loaded(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) else value


_ENCODE: Mapping[Field, Callable[[Any], Any]] = {
    Field.TIME: lambda time: time.astimezone(UTC).replace(tzinfo=None),
    Field.JSON: lambda value: json.dumps(value, ensure_ascii=False, allow_nan=False),
    Field.TEXT: str,
    Field.TEXT_LIST: list,
}
_DECODE: Mapping[Field, Callable[[Any], Any]] = {
    Field.TIME: lambda time: time.replace(tzinfo=UTC),
    Field.JSON: _loaded,
    Field.TEXT_LIST: lambda items: tuple(_loaded(items)),
}


def encode_rows(layout: Layout, rows: Iterable[Mapping[str, Any]]) -> Iterator[list[Any]]:
    """Each row's values in the layout's order."""
    encoders = [(name, _ENCODE.get(field)) for name, field in layout.fields.items()]
    for row in rows:
        yield [_convert(row.get(name), encode) for name, encode in encoders]


def read_rows(
    engine: Engine,
    layout: Layout,
    where: Mapping[str, Sequence[Any]] | None = None,
    *,
    fields: Sequence[str] | None = None,
    tail: str = "",
) -> list[dict[str, Any]]:
    """The rows where each named field has a listed value. `tail` follows that condition."""
    sql = engine.sql
    names = list(fields or layout.fields)
    select = f"SELECT {', '.join(map(sql.name, names))} FROM {sql.table(layout.table)}"
    rows = [
        dict(zip(names, row, strict=True))
        for condition, values in sql.matching(where or {})
        for row in engine.query(f"{select} WHERE {condition} {tail}", values).rows
    ]
    for name in names:
        if decode := _DECODE.get(layout.fields[name]):
            for row in rows:
                if (value := row[name]) is not None:
                    row[name] = decode(value)
    return rows


def _convert(value: Any, convert: Callable[[Any], Any] | None) -> Any:
    return value if value is None or convert is None else convert(value)
