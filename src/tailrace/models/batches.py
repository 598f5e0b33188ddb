"""One execution of a model's SQL: from the source to a staged batch, and from there to changes."""

from __future__ import annotations

from typing import NamedTuple

from tailrace.engines import Column, Engine, Field, Relation, Table
from tailrace.engines.changes import Change, Create, Write
from tailrace.errors import WorkError
from tailrace.models.checks import run_tests, tests_of_kind
from tailrace.models.conform import conform
from tailrace.models.hooks import run_hook
from tailrace.models.inputs import stage_input
from tailrace.models.job import Job, Moment
from tailrace.project.definitions import Model

PARTITION_COLUMN = "__rill_partition"


class Batch(NamedTuple):
    staged: Relation | None  # None for files so empty that the SQL could not be run on them
    rows: int


class Landing(NamedTuple):
    """How a batch gets into its table."""

    changes: list[Change]
    write: Write | None = None
    after: str | None = None  # SQL for the table as it will then be


def read_batch(job: Job, session: Engine, moment: Moment, into: Table) -> Batch:
    model = job.model
    run_hook(job, session, model.pre_exec, moment)
    if (staged := stage_input(job, session, moment, into)) is None:
        return Batch(None, 0)
    rows = session.count(into) if staged.staged_rows is None else staged.staged_rows
    if model.output.unique_key and rows:
        session.keep_last(staged, key_columns(model, staged))
        rows = session.count(into)
    return Batch(staged, rows)


def land(
    job: Job,
    session: Engine,
    moment: Moment,
    batch: Batch,
    table: Table,
    partition_key: str | None = "",
    *,
    rerun: bool = False,
) -> Landing:
    """Check the batch, and work out the changes that write it. `rerun`: it has rows there.

    With no `partition_key`, each row of the batch has its own.
    """
    sql, model, staged = session.sql, job.model, batch.staged
    ours = [sql.dialect.folded(PARTITION_COLUMN)] if model.output.strategy is None else []
    stamp = {} if partition_key is None else dict.fromkeys(ours, partition_key)
    stamped = [Column(name, sql.types[Field.TEXT]) for name in ours]
    existing = session.describe(table)
    if staged is None or (existing and not batch.rows):
        return Landing([])
    shape = (*stamped, *(column for column in staged.columns if column.name not in ours))
    changes: list[Change]
    # An empty table's columns came from no rows, so there is nothing in them to protect.
    if existing is None or (set(shape) != set(existing.columns) and not session.has_rows(table)):
        existing, target = None, Relation(table, shape)
        changes = [Create(table, shape, job.output_options(moment))]
    else:
        target, changes = conform(session, model, existing, staged, stamped)
    if not batch.rows:
        return Landing(changes)
    keys = replacing(session, model, target, rerun=rerun) if existing else ()
    write = Write(target, staged, keys, stamp)
    run_tests(job, session, moment, tests_of_kind(job, "assert"), f"({sql.incoming(write)})")
    after = sql.preview(write, existing) if existing else sql.incoming(write)
    return Landing([*changes, write], write, f"({after})")


def replacing(session: Engine, model: Model, target: Relation, *, rerun: bool) -> tuple[str, ...]:
    output, name = model.output, session.sql.name
    match output.strategy:
        case "merge":
            return tuple(map(name, key_columns(model, target)))
        case "partition_overwrite":
            return (str(output.partition_by),)
        case None if rerun:
            return (name(PARTITION_COLUMN),)
    return ()


def key_columns(model: Model, relation: Relation) -> list[str]:
    return [_key_column(model, relation, name) for name in model.output.unique_key]


def _key_column(model: Model, relation: Relation, name: str) -> str:
    if column := relation.column(name):
        return column.name
    columns = ", ".join(column.name for column in relation.columns)
    raise WorkError(f"unique_key names {name}, and the columns are {columns}", model.place)
