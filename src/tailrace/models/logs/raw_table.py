"""Lines from a raw table, whose rows each hold an array of them.

A raw row is known by its cursor, the digest of its JSON, and which of its identical twins it is.
So a row that ties with the highest cursor, or commits late, is told from those already parsed.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from tailrace.engines import Column, Engine, Table
from tailrace.engines.json_sql import Parsed
from tailrace.errors import WorkError
from tailrace.models.job import Job, Moment
from tailrace.models.logs.lines import Lines
from tailrace.project import LogTable

_ORIGIN = "__cursor, __hash, __copy"

_TIME = re.compile("DATE|TIMESTAMP", re.IGNORECASE)
_NUMBER = re.compile("INT|DEC|NUM|DOUBLE|FLOAT|REAL", re.IGNORECASE)


class Look(NamedTuple):
    """Conditions on the cursor, as of the highest one that has been parsed."""

    recent: str  # within `lookback` of it, or above
    reached: str
    above: str
    without_cursor: int  # rows


class RawTable(Lines):
    def __init__(self, job: Job, session: Engine, source: LogTable) -> None:
        super().__init__(job)
        self._source = source
        with job.select(source.table, Moment(), session) as self._table:
            raw = session.shape(f"SELECT * FROM {self._table}")

        def column(key: str, name: str) -> Column:
            if found := raw.column(name):
                return found
            have = ", ".join(column.name for column in raw.columns)
            raise WorkError(f"{key} names {name}, and the columns are {have}", source.table.place)

        self._column = column("cursor", source.cursor)
        if not (_TIME.search(self._column.type) or _NUMBER.search(self._column.type)):
            cause = f"the cursor {source.cursor} is {self._column.type}, not a time or a number"
            raise WorkError(cause, source.table.place, "Unpack a view that casts it.")
        self._cursor = self.sql.name(self._column.name)
        if source.lookback_has_unit and not _TIME.search(self._column.type):
            cause = f"the cursor {source.cursor} is a number, so lookback must be one too"
            remedy = "Set it in the cursor's own unit, such as 3600000 for an hour of milliseconds."
            raise WorkError(cause, source.table.place, remedy)
        self.json_column = column("json", source.json)
        self._json = self.json.text(self.json_column)
        self.origin = {self._column.name: "__cursor", "_raw_hash": "__hash", "_raw_copy": "__copy"}

    def unseen(self, table: Table) -> Parsed:
        recent = f"{self._cursor} >= (SELECT {self._floor()} FROM {self.sql.table(table)})"
        return self.lines(recent, [table])

    def everything(self) -> Parsed:
        return self.lines(f"{self._cursor} IS NOT NULL", [])

    def still_held(self, table: Table) -> str:
        rows = self._rows(f"{self._cursor} IS NOT NULL")
        keys = {ours: f"__own.{self.sql.name(name)}" for name, ours in self.origin.items()}
        held = f"NOT ({self.json.absent(f'SELECT {_ORIGIN} FROM ({rows}) AS __raw', keys)})"
        return f"SELECT * FROM {self.sql.table(table)} AS __own WHERE {held}"

    def described(self) -> str:
        cursor, position = self.sql.as_text("__cursor"), self.sql.as_text("__position")
        label = self.sql.dialect.literal(f"{self._source.cursor} ")
        return f"{label} || {cursor} || ', element ' || {position}"

    def look(self, session: Engine, table: Table) -> Look:
        sql, cursor = self.sql, self._cursor
        floor, highest, without = session.query(
            f"SELECT {sql.as_text(self._floor())}, {sql.as_text(f'max({cursor})')}, "
            f"(SELECT count(*) FROM {self._table} WHERE {cursor} IS NULL) FROM {sql.table(table)}"
        ).rows[0]
        recent = f"{cursor} >= {self._literal(floor)}"
        if highest is None:
            return Look(recent, "FALSE", "TRUE", int(without))
        highest = self._literal(highest)
        return Look(recent, f"{cursor} <= {highest}", f"{cursor} > {highest}", int(without))

    def count(self, session: Engine, where: str) -> int:
        return int(session.query(f"SELECT count(*) FROM {self._table} WHERE {where}").rows[0][0])

    def has_unseen(self, session: Engine, where: str, seen: Sequence[Table]) -> bool:
        select = f"SELECT 1 FROM ({self._unseen_rows(where, seen)}) AS __unseen LIMIT 1"
        return bool(session.query(select).rows)

    def has_ties(self, session: Engine, where: str) -> bool:
        return bool(session.query(self._ties(where)).rows[0][0])

    def row_bytes(self, session: Engine, where: str) -> float:
        """From a sample, since measuring a row means reading it."""
        sample = f"SELECT length({self._json}) AS size FROM {self._table} WHERE {where} LIMIT 100"
        return float(session.query(f"SELECT avg(size) FROM ({sample}) AS __s").rows[0][0] or 0)

    def cut(self, session: Engine, where: str, parts: int) -> list[str]:
        """Conditions for ranges of the cursor, from the lowest on, with about as many rows each."""
        if parts < 2:
            return [where]
        part = f"ntile({parts}) OVER (ORDER BY {self._cursor})"
        tiles = f"SELECT {self._cursor} AS value, {part} AS part FROM {self._table} WHERE {where}"
        found = session.query(
            f"SELECT {self.sql.as_text('max(value)')} FROM ({tiles}) AS __parts "
            f"WHERE part < {parts} GROUP BY part ORDER BY part"
        )
        return self._between(where, [text for (text,) in found.rows])

    def first(self, session: Engine, where: str, rows: int) -> tuple[str, str | None]:
        """Conditions for about that many of the lowest rows, and for any that are above."""
        cursor = self._cursor
        lowest = f"SELECT {cursor} FROM {self._table} WHERE {where} ORDER BY 1 LIMIT {rows}"
        has_more = f"max({cursor}) < (SELECT max({cursor}) FROM {self._table})"
        select = f"SELECT {self.sql.as_text(f'max({cursor})')}, {has_more} FROM ({lowest}) AS __low"
        highest, more = session.query(select).rows[0]
        if not more:
            return where, None
        first, rest = self._between(where, [highest])
        return first, rest

    def lines(self, where: str, seen: Sequence[Table]) -> Parsed:
        return self._parsed(self._unseen_rows(where, seen))

    def spread_lines(self, where: str, seen: Sequence[Table], row_bytes: float) -> Parsed:
        """`lines`, parsed on every core."""
        spread = self.json.spread(self._rows(where), _ORIGIN, row_bytes)
        return self._unless_seen(spread, where, seen)

    def untied_lines(self, where: str, seen: Sequence[Table], row_bytes: float) -> Parsed:
        """`spread_lines` if no two rows have the same cursor, and otherwise none.

        Such rows have no twins to be numbered among, so they need not all be held at once.
        """
        rows = self._picked(f"{where} AND ({self._ties(where)}) = 0")
        digest = f"coalesce({self.json.digest('__json')}, '')"  # NOT IN is slow for a NULL
        origin = f"{digest} AS __hash, CAST(1 AS BIGINT) AS __copy"
        known = f"SELECT *, {origin} FROM ({self.json.spread(rows, '__cursor', row_bytes)}) AS __r"
        return self._unless_seen(known, where, seen)

    def _unless_seen(self, spread: str, where: str, seen: Sequence[Table]) -> Parsed:
        """A filter would undo the spreading, and for NOT EXISTS the engine would hold every row."""
        origin = ", ".join(map(self.sql.name, self.origin))
        parsed = " UNION ".join(
            f"SELECT {origin} FROM {self.sql.table(table)} WHERE {where}" for table in seen
        )
        unseen = f"CASE WHEN ({_ORIGIN}) NOT IN ({parsed}) THEN __json END AS __json"
        return self._parsed(f"SELECT {_ORIGIN}, {unseen} FROM ({spread}) AS __raw")

    def _parsed(self, rows: str) -> Parsed:
        if any(field.type == "json" for field in self._fields):  # which is cut from the line
            return self.json.parse(self.json.explode(rows, _ORIGIN), self._paths)
        return self.json.unpack(rows, _ORIGIN, self._paths)

    def _between(self, where: str, bounds: Sequence[str]) -> list[str]:
        """The last range is open upwards."""
        ends = [self._literal(text) for text in dict.fromkeys(bounds)]
        starts = [where, *(f"{self._cursor} > {end}" for end in ends)]
        closed = zip(starts, ends, strict=False)
        return [*(f"{start} AND {self._cursor} <= {end}" for start, end in closed), starts[-1]]

    def _floor(self) -> str:
        """Over the table: the lowest cursor that a row yet to be parsed can have."""
        highest, lookback = f"max({self._cursor})", self._source.lookback_s
        if _TIME.search(self._column.type):
            earlier = f"CAST({self.json.earlier(highest, lookback)} AS {self._column.type})"
            return self.json.floor(earlier, self.json.beginning(self._column.type))
        # Adding a negative number makes an unsigned cursor signed.
        return self.json.floor(f"{highest} + (-{lookback})", "-9000000000000000000")

    def _literal(self, text: str) -> str:
        if _TIME.search(self._column.type):
            return f"CAST({self.sql.dialect.literal(text)} AS {self._column.type})"
        return self.sql.dialect.literal(Decimal(text))

    def _ties(self, where: str) -> str:
        return f"SELECT count(*) - count(DISTINCT {self._cursor}) FROM {self._table} WHERE {where}"

    def _picked(self, where: str) -> str:
        picked = f"{self._cursor} AS __cursor, {self._json} AS __json"
        return f"SELECT {picked} FROM {self._table} WHERE {where}"

    def _rows(self, where: str) -> str:
        digest, rows = self.json.digest("__json"), self._picked(where)
        hashed = f"SELECT *, {digest} AS __hash FROM ({rows}) AS __rows WHERE __json IS NOT NULL"
        copy = "row_number() OVER (PARTITION BY __cursor, __hash ORDER BY __hash)"
        return f"SELECT *, {copy} AS __copy FROM ({hashed}) AS __hashed"

    def _unseen_rows(self, where: str, seen: Sequence[Table]) -> str:
        return f"SELECT * FROM ({self._rows(where)}) AS __raw WHERE {self.absent_from(seen, where)}"
