"""What has been loaded into each table. It lives beside the table and commits with its rows."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from operator import itemgetter
from typing import Literal, NamedTuple

from tailrace.engines import OWN_SCHEMA, Engine, Field, Format, Layout, Table, read_rows
from tailrace.engines.changes import Change, Put, Remove

Slices = list[str | None] | None


class Build(NamedTuple):
    """A table from its first row on. A rebuild makes a new one, in a side table at first."""

    build_id: str
    target: str  # schema.table, so that a renamed model keeps its data
    model: str
    environment: str
    incremental: bool
    strategy: str | None
    definition: str  # digest of the model
    upstream: str  # digest of its dependencies' lineages
    lineage: str  # digest of those two when the build began; a patch leaves it alone
    published: bool = False
    requested: bool = False  # by --full, and so allowed to lose rows
    files: tuple[str, ...] = ()  # those that a model with a `path` and no partitions has read
    state: str | None = None
    views: str | None = None  # digest of a log model's views
    raw_type: str | None = None  # of the JSON column that a log model reads
    unstarted: bool = False  # the table is empty, so its state means nothing
    changed_at: datetime | None = None


class Partition(NamedTuple):
    key: str
    data: str  # the JSON that the key is made from; in the ledger, without secrets
    position: int = 0
    # In the ledger, these two are as they were at its last success.
    watermark: datetime | None = None
    files: tuple[str, ...] = ()  # see `file_versions`
    status: Literal["pending", "success", "error"] = "pending"
    missing: bool = False  # the source no longer has it, or some of its files
    executed_on: datetime | None = None
    elapsed_s: float | None = None
    error: str | None = None
    rows: int | None = None  # from its last success
    # The `partition_by` values whose rows are its own.
    slices: Slices = None


class OwedHook(NamedTuple):
    """Rows are committed and their `post_exec` has not yet succeeded."""

    key: str  # the partition's, or empty
    data: str | None
    state: str | None
    incremental: bool


TEXT, BOOLEAN = Field.TEXT, Field.BOOLEAN

_BUILDS = Layout(
    Table("ledger_builds", OWN_SCHEMA),
    ("build_id",),
    {
        "build_id": TEXT,
        "target": TEXT,
        "model": TEXT,
        "published": BOOLEAN,
        "requested": BOOLEAN,
        "environment": TEXT,
        "incremental": BOOLEAN,
        "strategy": TEXT,
        "definition": TEXT,
        "upstream": TEXT,
        "lineage": TEXT,
        "files": Field.TEXT_LIST,
        "state": TEXT,
        "views": TEXT,
        "raw_type": TEXT,
        "unstarted": BOOLEAN,
        "changed_at": Field.TIME,
    },
)
_PARTITIONS = Layout(
    Table("ledger_partitions", OWN_SCHEMA),
    ("build_id", "key"),
    {
        "build_id": TEXT,
        "key": TEXT,
        "data": TEXT,
        "position": Field.INTEGER,
        "watermark": Field.TIME,
        "files": Field.TEXT_LIST,
        "status": TEXT,
        "missing": BOOLEAN,
        "executed_on": Field.TIME,
        "elapsed_s": Field.FLOAT,
        "error": TEXT,
        "rows": Field.INTEGER,
        "slices": Field.JSON,
    },
)
_HOOKS = Layout(
    Table("ledger_hooks", OWN_SCHEMA),
    ("build_id", "key"),
    {"build_id": TEXT, "key": TEXT, "data": TEXT, "state": TEXT, "incremental": BOOLEAN},
)
FORMAT = Format("ledger", OWN_SCHEMA, [_BUILDS, _PARTITIONS, _HOOKS])


def builds(engine: Engine, target: str) -> tuple[Build | None, Build | None]:
    """The live build and the unfinished one."""
    return by_role(Build(**row) for row in read_rows(engine, _BUILDS, {"target": [target]}))


def by_role(found: Iterable[Build]) -> tuple[Build | None, Build | None]:
    roles = {build.published: build for build in found}
    return roles.get(True), roles.get(False)


def all_builds(engine: Engine) -> list[Build]:
    return [Build(**row) for row in read_rows(engine, _BUILDS)]


def partitions(engine: Engine, build: Build | None) -> dict[str, Partition]:
    """In the order they were first listed."""
    return partitions_of(engine, [build.build_id])[build.build_id] if build else {}


def partitions_of(engine: Engine, build_ids: list[str]) -> dict[str, dict[str, Partition]]:
    found: dict[str, dict[str, Partition]] = {build_id: {} for build_id in build_ids}
    rows = read_rows(engine, _PARTITIONS, {"build_id": build_ids})
    for row in sorted(rows, key=itemgetter("position")):
        of_build = found[row.pop("build_id")]
        of_build[row["key"]] = Partition(**row)
    return found


def loaded_files(engine: Engine, build: Build) -> list[tuple[str, str]]:
    """Where partitions have one file: the key and file of each that is loaded and still there."""
    own, loaded = {"build_id": [build.build_id]}, f"AND {_is_loaded(engine)}"
    rows = read_rows(engine, _PARTITIONS, own, fields=["key", "files"], tail=loaded)
    return [(row["key"], "".join(row["files"])) for row in rows]


def unsettled_partitions(engine: Engine, build: Build, also: list[str]) -> dict[str, Partition]:
    """Those not in `loaded_files`, those with these keys, and all from the last with rows on."""
    name, own = engine.sql.name, {"build_id": [build.build_id]}
    latest = f"AND {name('rows')} > 0 ORDER BY {name('position')} DESC LIMIT 1"
    last = read_rows(engine, _PARTITIONS, own, fields=["position"], tail=latest)
    late = f"{name('position')} >= {last[0]['position'] if last else 0}"
    unsettled = f"AND (NOT {_is_loaded(engine)} OR {late})"
    fields = Partition._fields
    rows = read_rows(engine, _PARTITIONS, own, fields=fields, tail=unsettled)
    rows += read_rows(engine, _PARTITIONS, own | {"key": also}, fields=fields)
    return {row["key"]: Partition(**row) for row in sorted(rows, key=itemgetter("position"))}


def _is_loaded(engine: Engine) -> str:
    return f"({engine.sql.name('status')} = 'success' AND NOT {engine.sql.name('missing')})"


def small_builds(engine: Engine, most_partitions: int) -> list[str]:
    build, table = engine.sql.name("build_id"), engine.sql.table(_PARTITIONS.table)
    select = f"SELECT {build} FROM {table} GROUP BY {build} HAVING count(*) <= {most_partitions}"
    return [build_id for (build_id,) in engine.query(select).rows]


def owed_hooks(engine: Engine, build: Build) -> list[OwedHook]:
    fields = [name for name in _HOOKS.fields if name != "build_id"]
    rows = read_rows(engine, _HOOKS, {"build_id": [build.build_id]}, fields=fields)
    return [OwedHook(**row) for row in rows]


def save(build: Build) -> Change:
    return Put(_BUILDS, [build._asdict()])


def save_partitions(build: Build, changed: Iterable[Partition]) -> Change:
    return Put(_PARTITIONS, [{"build_id": build.build_id, **p._asdict()} for p in changed])


def forget_partitions(build: Build, keys: Iterable[str]) -> Change:
    return Remove(_PARTITIONS, {"build_id": [build.build_id], "key": list(keys)})


def owe(build: Build, hook: OwedHook) -> Change:
    return Put(_HOOKS, [{"build_id": build.build_id, **hook._asdict()}])


def settle(build: Build, hook: OwedHook) -> Change:
    return Remove(_HOOKS, {"build_id": [build.build_id], "key": [hook.key]})


def forget(*old: Build | None) -> list[Change]:
    ids = [build.build_id for build in old if build]
    return [Remove(layout, {"build_id": ids}) for layout in FORMAT.layouts if ids]
