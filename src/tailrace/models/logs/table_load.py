"""Refreshing a log model from a raw table: its new rows, in ranges of the cursor.

The ranges are committed from the lowest on, so a kill leaves nothing behind the floor.
"""

from __future__ import annotations

import math

from tailrace.engines import Engine, Table
from tailrace.models import ledger
from tailrace.models.logs.load import LogLoad
from tailrace.models.logs.raw_table import Look, RawTable
from tailrace.models.plan import needs_full

BATCH_BYTES = 120_000_000  # of JSON in one commit
BATCH_ROWS = 200_000
_MANY_LINES = 200_000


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
        raw, done = self._lines, 0
        rest: str | None = where
        rows, row_bytes = block_rows, math.inf
        while rest:
            self._job.progress.advance(self._job.model.name, min(done, total), total)
            with self._session() as session:
                where, rest = raw.first(session, rest, rows)
                lines = self._load_range(session, where, row_bytes)
                done += rows
                if rest and (rows > block_rows or lines < _MANY_LINES):
                    row_bytes = raw.row_bytes(session, where) or 1
                    rows = max(block_rows, min(int(BATCH_BYTES / row_bytes), BATCH_ROWS))
            if rest:
                self._job.engines.release()  # DuckDB would keep every raw page that it has read

    def _load_range(self, session: Engine, where: str, row_bytes: float) -> int:
        raw, seen = self._lines, self._seen
        for statement in raw.json.in_any_order:
            session.query(statement)
        # With no lines from this, a tie may have arrived since the question.
        if not raw.has_ties(session, where) and (
            lines := self._store(session, raw.untied_lines(where, seen, row_bytes))
        ):
            return lines
        # Numbering twins holds their rows in memory beside the block, so take half of a large one.
        count = raw.count(session, where)
        is_large = count > raw.json.block_rows / 2 and count * row_bytes > 2 * BATCH_BYTES
        parts = raw.cut(session, where, 2 if is_large else 1)
        return sum(self._store(session, raw.lines(part, seen, row_bytes)) for part in parts)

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
