"""Several areas in few refreshes, for the engines on which each costs seconds."""


def test_a_model_is_merged_from_its_state_gains_a_column_and_is_rebuilt(site):
    site.model(
        "events",
        incremental=True,
        connector="local_file",
        sql="FROM 'log.csv' {{ if incremental }} WHERE v > {{ .state.top }} {{ end }}",
        state={"sql": "SELECT max(v) AS top FROM events"},
        output={"unique_key": ["id"], "on_schema_change": "append_new_columns"},
    )
    site.csv("log.csv", "id,v", [1, 1], [2, 2])
    site.succeed()

    site.csv("log.csv", "id,v,w", [1, 2, 10], [2, 3, 20], [2, 4, 30], [3, 5, 40])
    site.succeed()
    assert site.rows("events", "id,v,w") == [(1, 1, None), (2, 4, 30), (3, 5, 40)]
    assert site.state("events") == {"top": 5}

    site.succeed(full=True)
    assert site.rows("events", "id,v,w") == [(1, 2, 10), (2, 4, 30), (3, 5, 40)]
    assert site.leftovers() == []


def test_among_many_files_the_new_and_changed_ones_are_found(site, monkeypatch):
    monkeypatch.setattr("tailrace.models.unsettled._FEWEST_FILES", 0)
    site.file_model("events")
    for n in range(5):
        site.csv(f"logs/{n}.csv", "id,v", [n, 0])
    site.succeed()
    site.remove("logs/0.csv")
    site.csv("logs/1.csv", "id,v", [1, 10])
    site.csv("logs/5.csv", "id,v", [5, 0])
    assert site.succeed()["events"].partitions == 2
    assert site.rows("events", "id,v") == [(0, 0), (1, 10), (2, 0), (3, 0), (4, 0), (5, 0)]
    assert list(site.statuses("events").values()) == ["missing"] + ["success"] * 5
