"""Several partitions' rows in one staged table, each row tagged with its partition."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import NamedTuple

from tailrace.engines import Engine, Relation, Table
from tailrace.engines.changes import Create, Write
from tailrace.errors import WorkError
from tailrace.models.batches import PARTITION_COLUMN, Batch, Landing, key_columns, land, replacing
from tailrace.models.differences import Piece
from tailrace.models.inputs import Route, selects_of, stage_folder
from tailrace.models.job import Job, Moment
from tailrace.models.ledger import Slices

_ORDER_COLUMN = "__tailrace_order"


class Tagged(NamedTuple):
    pieces: Sequence[Piece]
    staged: Relation  # the tag is its last column
    rows: list[int]  # for each piece


class UnlikeError(WorkError):
    """As one batch, these partitions might not give what they give one by one."""

    def __init__(self) -> None:
        super().__init__("the partitions cannot be written together")


def scanned(
    job: Job, session: Engine, pieces: Sequence[Piece], moment: Callable[[Piece], Moment]
) -> Tagged | None:
    """As many pieces from the first on as the engine that reads them can take in one scan."""
    pieces = list(takewhile(lambda piece: not piece.loses_rows, pieces))
    if not pieces or stage_folder(job):
        return None
    column, tags = _tags(job, pieces)
    with selects_of(job, session, map(moment, pieces)) as (reader, selects):
        if not (scan := reader.shared_scan(selects, column, tags)):
            return None
        if not job.model.output.unique_key:  # with one, a file's last duplicate must win
            reader.give_up_order()
        route = Route(job, session, moment(pieces[0]), session.scratch_table("group"))
        staged = route.from_select(reader, scan.select)
    if staged.columns[-1].name.lower() != column:  # the SQL has a column of that name
        return None
    if job.model.output.unique_key:
        session.keep_last(staged, [*key_columns(job.model, staged), staged.columns[-1].name])
    name, table = session.sql.name(column), session.sql.table(staged.table)
    counts = dict(session.query(f"SELECT {name}, count(*) FROM {table} GROUP BY {name}").rows)
    return Tagged(pieces[: scan.count], staged, [counts.get(tag, 0) for tag in tags[: scan.count]])


def united(job: Job, session: Engine, pieces: Sequence[Piece], batches: Sequence[Batch]) -> Tagged:
    """Of batches that have the same columns."""
    sql, (column, tags) = session.sql, _tags(job, pieces)
    tables = [batch.staged for batch in batches if batch.staged]
    selects = (
        f"SELECT *, {sql.as_text(sql.dialect.literal(tag))} AS {sql.name(column)} "
        f"FROM {sql.table(table.table)}"
        for table, tag in zip(tables, tags, strict=True)
    )
    staged = session.stage(session.scratch_table("group"), " UNION ALL ".join(selects))
    if staged.columns[:-1] != tables[0].columns or staged.columns[-1].name.lower() != column:
        raise UnlikeError
    return Tagged(pieces, staged, [batch.rows for batch in batches])


def land_together(
    job: Job, session: Engine, moment: Moment, group: Tagged, table: Table, *, rerun: bool
) -> Landing:
    """`land`, for a group. It leaves each change of columns to the partition that calls for it."""
    staged, strategy = group.staged, job.model.output.strategy
    rows = staged._replace(columns=staged.columns[:-1])
    batch = Batch(rows if strategy else staged, sum(group.rows))
    landing = land(job, session, moment, batch, table, None, rerun=rerun)
    if not all(isinstance(change, Create | Write) for change in landing.changes):
        raise UnlikeError
    if (write := landing.write) is None or strategy == "append":
        return landing
    # Whether a batch is cast or retypes a column turns on the rows that those before it left.
    own = {column for column in write.target.columns if column.name.lower() != PARTITION_COLUMN}
    if (rerun or strategy) and own != set(rows.columns):
        raise UnlikeError
    if strategy is None:
        return landing
    latest = write._replace(batch=_latest(job, session, group, rows))
    return Landing([*landing.changes[:-1], latest], latest)


def slices_of(job: Job, session: Engine, group: Tagged) -> list[Slices]:
    """Each partition's `partition_by` values."""
    output, sql = job.model.output, session.sql
    slices: list[Slices] = [None] * len(group.pieces)
    if output.strategy == "partition_overwrite":
        values = f"{sql.name(_ORDER_COLUMN)}, {sql.as_text(str(output.partition_by))}"
        select = f"SELECT DISTINCT {values} FROM {sql.table(group.staged.table)}"
        for tag, value in session.query(select).rows:
            slices[int(tag)] = own = slices[int(tag)] or []
            own.append(value)
    return slices


def _latest(job: Job, session: Engine, group: Tagged, rows: Relation) -> Relation:
    """Without the rows that a later partition of the group replaces."""
    sql, tag = session.sql, session.sql.name(_ORDER_COLUMN)
    keys = ", ".join(replacing(session, job.model, rows, rerun=True))
    last = f"max({tag}) OVER (PARTITION BY {keys})"
    ranked = f"SELECT *, {last} AS __last FROM {sql.table(group.staged.table)}"
    names = ", ".join(sql.name(column.name) for column in rows.columns)
    select = f"SELECT {names} FROM ({ranked}) AS __ranked WHERE {tag} = __last"
    return session.stage(session.scratch_table("latest"), select)


def _tags(job: Job, pieces: Sequence[Piece]) -> tuple[str, list[str]]:
    """The partition's key where the table keeps that, and otherwise its place in the order."""
    if job.model.output.strategy is None:
        return PARTITION_COLUMN, [piece.partition.key for piece in pieces]
    return _ORDER_COLUMN, [f"{n:06}" for n in range(len(pieces))]
