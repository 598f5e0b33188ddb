"""Leaving settled files out of a refresh changes nothing that it does."""

import random

import pytest

from tailrace.models import unsettled
from tests.site import Site

pytestmark = pytest.mark.usefixtures("one_process")

SQL = "SELECT CAST(id AS INTEGER) AS id, v FROM read_csv('{{ .partition.uri }}')"
KEYS = {
    "own rows": {},
    "deleting": {"on_missing_partition": "delete"},
    "append": {"output": {"incremental_strategy": "append"}},
    "merge": {"output": {"unique_key": ["id"]}},
}
UNSIFTED = {  # these need every entry
    "overwrite": {"output": {"incremental_strategy": "partition_overwrite", "partition_by": "id"}},
    "last": {"glob": {"last": 2}},
    "transform": {"glob": {"transform_sql": "FROM {{ .table }} ORDER BY path LIMIT 5"}},
}


def outcome(site):
    plan, result = site.project().plan(), site.refresh()["events"]
    entries = "SELECT key, position, status, missing, rows, error FROM tailrace.ledger_partitions"
    told = result.status, result.rows, result.partitions, list(site.heard.lines)
    return plan, told, site.query(f"{entries} ORDER BY key"), site.rows("events", "id,v")


def disturb(rng, sites, name):
    """A file is written, deleted, or moved out or back as it was."""
    step, rows = (
        rng.random(),
        rng.choice([[], [["x", 0]], *[[[rng.randrange(4), rng.random()]]] * 4]),
    )
    for site in sites:
        here, away = site.root / f"logs/{name}.csv", site.root / f"{name}.csv"
        if step < 0.5:
            site.csv(f"logs/{name}.csv", "id,v", *rows)
        elif here.exists():
            here.rename(away)
        elif away.exists():
            away.rename(here)


@pytest.mark.parametrize("kind", KEYS | UNSIFTED)
def test_plans_warnings_ledgers_and_rows_are_the_same(tmp_path, monkeypatch, kind):
    rng, left_out = random.Random(kind), []
    sites = sifted, whole = Site(tmp_path / "sifted"), Site(tmp_path / "whole")
    keys, list_files = dict((KEYS | UNSIFTED)[kind]), unsettled.list_files
    more = keys.pop("glob", {})

    def counting(job, moment, found):
        left_out.append(len(list((sifted.root / "logs").iterdir())) - len(found.files))
        return list_files(job, moment, found)

    for site in sites:
        for n, name in enumerate("bdfhjl"):
            site.csv(f"logs/{name}.csv", "id,v", [n, 0.5])
    for _ in range(8):
        glob = {"path": "logs/*.csv", "end": rng.choice(["logs/h", "logs/z", "logs/z"])}
        for site in sites:
            site.file_model("events", glob | more, sql=SQL, **keys)
        with monkeypatch.context() as patch:
            patch.setattr(unsettled, "_FEWEST_FILES", 0)
            patch.setattr(unsettled, "list_files", counting)
            quick = outcome(sifted)
        assert quick == outcome(whole)
        for name in rng.sample("abcdefgh", 3):
            disturb(rng, sites, name)
    assert max(left_out) > 1 if kind in KEYS else not left_out


@pytest.fixture
def loaded(site, monkeypatch):
    monkeypatch.setattr(unsettled, "_FEWEST_FILES", 0)
    site.file_model("events", sql=SQL)
    for n in range(4):
        site.csv(f"logs/{n}.csv", "id,v", [n, 0])
    site.succeed()
    return site


def test_any_settled_file_can_be_asked_for(loaded):
    keys = [partition.key for partition in loaded.project().partitions("events")]
    assert loaded.succeed("events", partition=keys)["events"].partitions == 4


def test_a_patch_that_gives_one_file_a_new_key_loads_that_file(site, monkeypatch):
    monkeypatch.setattr(unsettled, "_FEWEST_FILES", 0)
    renamed = "SELECT * REPLACE (replace(path, '0', 'zero') AS path) FROM {{ .table }} ORDER BY uri"
    keys = {"sql": SQL, "change_mode": "patch", "on_missing_partition": "delete"}
    site.file_model("events", {"path": "logs/*.csv", "transform_sql": renamed}, **keys)
    for n in range(4):
        site.csv(f"logs/{n}.csv", "id,v", [n, 0])
    site.succeed()
    site.file_model("events", {"path": "logs/*.csv"}, **keys)
    assert site.succeed()["events"].partitions == 1
    assert site.column("events", "id") == [0, 1, 2, 3]


def test_a_name_that_is_left_out_is_told_once(loaded):
    loaded.csv("logs/\udcff.csv", "id,v")
    loaded.file_model("events", {"path": "logs/*.csv", "end": "logs/0"}, sql=SQL)
    loaded.succeed()
    assert sum("is not UTF-8" in line for line in loaded.heard.lines) == 1


def test_the_same_files_in_another_bucket_are_new(site, s3_bucket, minio_client, monkeypatch):
    monkeypatch.setattr(unsettled, "_FEWEST_FILES", 0)
    first = s3_bucket.uri.removeprefix("s3://")
    minio_client.create_bucket(Bucket=f"{first}b")
    for bucket in (first, f"{first}b"):
        for n in range(3):
            minio_client.put_object(Bucket=bucket, Key=f"{n}.csv", Body=f"id,v\n{n},0\n")
    site.connector("store", s3_bucket.connector)
    path = s3_bucket.uri + "{{ if incremental }}b{{ end }}/*.csv"
    site.file_model("events", {"path": path, "connector": "store"}, sql=SQL)
    assert [site.succeed()["events"].partitions for _ in range(3)] == [3, 3, 0]
