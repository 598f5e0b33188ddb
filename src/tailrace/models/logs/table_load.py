"""Refreshing a log model from a raw table: its new rows, in ranges of the cursor.

The ranges are committed from the lowest on, so a kill leaves nothing behind the floor.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tailrace.engines import Engine, Table
from tailrace.models import ledger
from tailrace.models.logs.load import LogLoad
from tailrace.models.logs.raw_table import Look, RawTable
from tailrace.models.plan import needs_full

BATCH_BYTES = 120_000_000  # of JSON in one commit
BATCH_ROWS = 200_000
_LINES_WORTH_A_COMMIT = 200_000


class _Taken(NamedTuple):
    rows: int  # roughly
    lines: int
    rest: str | None  # a condition for the rows above them


class TableLoad(LogLoad):
    _lines: RawTable

    def _load(self) -> None:
        raw = self._lines
        with self._session() as session:
            look = raw.look(session, self._table)
            if look.without_cursor:
                self._tally.warnings.append(
                    f"{look.without_cursor:,} raw row(s) have no cursor, and are never unpacked"
                )
            self._note_type(session, look)
            total = raw.count(session, f"{look.recent} AND {look.above}")
            if not (total or self._has_late_rows(session, look)):
                return
            ranges = [] if raw.json.block_rows else self._ranges(session, look.recent)
        if raw.json.block_rows:
            self._load_blocks(look.recent, raw.json.block_rows, total)
        for where in self._one_by_one(ranges):
            with self._session() as session:
                self._store(session, raw.lines(where, self._seen))

    @property
    def _seen(self) -> list[Table]:
        return [self._table, self._rejects]

    def _ranges(self, session: Engine, where: str) -> list[str]:
        raw = self._lines
        count = raw.count(session, where)
        size = count * raw.row_bytes(session, where) if count > 1 else 0
        return raw.cut(session, where, math.ceil(max(size / BATCH_BYTES, count / BATCH_ROWS)))

    def _load_blocks(self, where: str, block_rows: int, total: int) -> None:
        """For an engine that reads a whole block of rows to get at one: a block or more at a time.

        Measuring rows means reading them again, so they count as large until lines turn out few.
        """
        rest: str | None = where
        done, row_bytes = 0, math.inf
        while rest:
            self._job.progress.advance(self._job.model.name, min(done, total), total)
            rows = max(block_rows, min(int(BATCH_BYTES / row_bytes), BATCH_ROWS))
            with self._session() as session:
                taken = self._load_first(session, rest, rows, row_bytes)
                done, rest = done + taken.rows, taken.rest
                if rest and (rows > block_rows or taken.lines < _LINES_WORTH_A_COMMIT):
                    row_bytes = self._lines.row_bytes(session, rest) or 1
            if rest:
                self._job.engines.release()  # DuckDB would keep every raw page that it has read

    def _load_first(self, session: Engine, where: str, rows: int, row_bytes: float) -> _Taken:
        raw, seen = self._lines, self._seen
        session.give_up_order()
        first, rest = raw.first(session, where, rows)
        if not raw.has_ties(session, first):
            lines = self._store(session, raw.untied_lines(first, seen, row_bytes))
            if lines:  # none may mean that a tie has arrived since the question
                return _Taken(rows, lines, rest)
        if rows * row_bytes > 2 * BATCH_BYTES:  # they will be in memory beside their block
            rows = math.ceil(rows / 2)
            first, rest = raw.first(session, where, rows)
        if raw.count(session, first) > 2 * rows:  # so many are slow to spread on a guess
            row_bytes = raw.row_bytes(session, first)
        return _Taken(rows, self._store(session, raw.spread_lines(first, seen, row_bytes)), rest)

    def _has_late_rows(self, session: Engine, look: Look) -> bool:
        return self._lines.has_unseen(session, f"{look.recent} AND {look.reached}", self._seen)

    def _note_type(self, session: Engine, look: Look) -> None:
        """A row is known by its text, which another type may spell another way."""
        column, known = self._lines.json_column, self._build.raw_type
        if known == column.type:
            return
        if known and self._has_late_rows(session, look):
            raise needs_full(
                self._job.model,
                f"{column.name} has become {column.type}, and its parsed rows cannot be recognised",
                "Delete the raw rows that have been parsed. Or, to rebuild from the raw table",
            )
        self._build = self._build._replace(raw_type=column.type)
        session.commit([ledger.save(self._build)])
