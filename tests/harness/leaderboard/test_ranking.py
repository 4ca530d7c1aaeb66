import json
import shlex
import shutil
import statistics
from dataclasses import replace

import pytest
from evaluation.scenes import crowd, save_json
from harness.leaderboard.boards import FOUND, TRUTH, add_run, amend, board, rows, write_data

from benchmarks.leaderboard import write_crowdhuman
from pedestrian_ext.cli import main
from pedestrian_ext.engine import run_folder, settings
from pedestrian_ext.evaluation import write_results
from pedestrian_ext.harness.leaderboard import build, differences, entries, records


@pytest.fixture(autouse=True)
def no_figures_and_no_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(build, "run_jobs", lambda draw, tables, is_long: [[]] * len(tables))
    monkeypatch.setenv("PEDEXT_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def data(tmp_path):
    return write_data(tmp_path / "data")


@pytest.fixture
def runs(tmp_path):
    return tmp_path / "runs"


def test_the_names_shared_with_the_engine_agree():
    # Starting weights and precision change the result, though a resumed run may differ in them.
    assert {*entries.INCIDENTAL, "load_from", "precision"} == {*settings.CIRCUMSTANCES, "seed"}
    for name in "RECORD", "SCORES", "PREDICTIONS":
        assert getattr(records, name) == getattr(run_folder, name)


def test_seeds_make_one_row_and_a_repeated_seed_counts_once(tmp_path, runs, data):
    made = [add_run(runs / f"a{seed}", data, "a", seed, num_workers=seed) for seed in range(3)]
    shutil.copytree(runs / "a1", runs / "copy")
    shutil.copytree(runs / "a2", runs / ".superseded")
    (runs / "loop").symlink_to(runs)
    add_run(runs / "b", data, "b", blur=9)
    report = board(tmp_path)
    aps = [record["metrics"]["coco"]["ap"] for record in made]
    assert [(row["rank"], name) for name, row in rows(report).items()] == [(1, "a"), (2, "b")]
    assert rows(report)["a"]["scores"]["coco/ap"] == pytest.approx(
        {"mean": statistics.mean(aps), "sd": statistics.stdev(aps)}
    )
    assert [item["status"] for item in report["unranked"]] == ["repeat"]


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"img_size": 320}, "a (img_size=320)"),
        ({"load_from": "/home/me/coco.pth"}, "a (load_from=coco.pth)"),
        ({"model": {"neck": {"depth": 2}}}, "a (depth=2)"),
        ({"custom_hooks": ["x" * 99]}, "a (second)"),
    ],
)
def test_different_experiments_of_one_name_are_never_averaged(tmp_path, runs, data, change, name, capsys):
    add_run(runs / "first", data, "a")
    add_run(runs / "second", data, "a", seed=1, **change)
    found = rows(board(tmp_path, "--baseline", name))
    assert len(found) == 2 and found[name]["runs"][0]["seed"] == 1 and not found[name]["baseline"]
    assert found[name]["pretraining"] == ("coco.pth" if "load_from" in change else "none")
    board(tmp_path, "--baseline", "a", status=1)
    assert name in capsys.readouterr().err


def test_a_sweeps_seeds_are_averaged_only_if_their_files_were_the_same(tmp_path, runs, data):
    for seed, (weights, module) in enumerate(["aa", "aa", "ba", "ab"]):
        digests = {"seed": str(seed), "load_from": weights, "lab/blocks.py": module}
        later = {"fine_tune": False} if seed else {}
        add_run(
            runs / str(seed), data, "a", seed, variant={"experiment": digests}, load_from="w.pth", **later
        )
    seeds = [[run["seed"] for run in row["runs"]] for row in rows(board(tmp_path)).values()]
    assert sorted(seeds) == [[0, 1], [2], [3]]


def test_unequal_conditions_show_in_the_row_and_beside_its_difference(tmp_path, runs, data):
    add_run(runs / "a", data, "a", load_from="/runs/crowds/seed0/best.pth")
    add_run(runs / "b", data, "b", load_from="/runs/fog/best.pth", epochs=9)
    add_run(runs / "c", data, "c", load_from="/runs/crowds/seed0/best.pth")
    found = rows(board(tmp_path, "--baseline", "a"))
    assert [found[name]["pretraining"] for name in "ab"] == ["crowds/seed0/best.pth", "fog/best.pth"]
    text = (tmp_path / "out/leaderboard.md").read_text()
    assert "| b | a *other epochs, pretraining* |" in text and "| c | a |" in text


def test_a_test_is_not_credited_to_a_later_checkpoint(tmp_path, runs, data):
    run = add_run(runs / "a", data, "a")
    last, earlier = run["history"][-1], run["history"][-2]
    scores = {key: run[key] for key in ("dataset", "metrics")} | {"split": "val"}
    scores |= {"checkpoint": str(runs / "a/best.pth"), "settings": run["settings"] | {"img_size": 320}}
    for name, saved in ("now", last), ("shorter", earlier), ("other-run", earlier | {"epoch": last["epoch"]}):
        (runs / "a" / name).mkdir()
        save_json(runs / "a" / name / "scores.json", scores | {"saved": saved})
    report = board(tmp_path)
    assert rows(report)["a (img_size=320)"]["runs"][0]["folder"].endswith("now")
    assert [item["status"] for item in report["unranked"]] == ["outdated"] * 2


def test_only_like_is_ranked_with_like(tmp_path, runs, data):
    add_run(runs / "plain", data, "plain")
    add_run(runs / "moved", write_data(tmp_path / "copy"), "moved", img_size=320)
    add_run(runs / "policy", write_data(tmp_path / "data", label_policy="fa-yolo"), "policy")
    add_run(runs / "labels", write_data(tmp_path / "other", replace(TRUTH, boxes=TRUTH.boxes + 1)), "labels")
    add_run(runs / "protocol", data, "protocol", protocols=["voc"])
    add_run(runs / "foggy", data, "foggy")
    amend(runs / "foggy", images={"bytes": 7})
    described = add_run(runs / "training", data, "training")["dataset"]
    described["splits"]["train"] = {"images": 9, "boxes": 9, "fingerprint": "0"}
    amend(runs / "training", dataset=described)
    tables = board(tmp_path)["tables"]
    names = sorted(sorted(row["name"] for row in table["rows"]) for table in tables)
    assert names == [["foggy"], ["labels"], ["moved", "plain"], ["policy"], ["protocol"], ["training"]]
    assert len({table["title"] for table in tables}) == 6


def test_tables_of_one_title_say_what_keeps_them_apart(tmp_path, runs, data):
    add_run(runs / "plain", data, "plain")
    add_run(runs / "foggy", data, "foggy")
    amend(runs / "foggy", images={"bytes": 7})
    board(tmp_path)
    assert (tmp_path / "out/leaderboard.md").read_text().count("differ in: image files.") == 2


def test_a_benchmark_adds_its_columns_and_may_rank(tmp_path, runs):
    data = write_crowdhuman(tmp_path / "data", TRUTH)
    add_run(runs / "a", data, "a", best_by="paper/fitness")
    add_run(runs / "b", data, "b", blur=9, best_by="paper/fitness")
    general = [f"paper/{key}" for key in ("precision", "recall", "ap50", "ap")]
    assert list(rows(board(tmp_path))["a"]["scores"]) == [
        *general,
        "crowdhuman/ap50",
        "crowdhuman/mr2",
        "crowdhuman/ji",
    ]
    found = rows(board(tmp_path, "--protocol", "CrowdHuman", "--baseline", "a"))
    missed = found["b"]["differences"]["crowdhuman/mr2"]
    assert list(found) == ["a", "b"] and missed["low"] > 0 and missed["verdict"] == "worse"


def test_a_sweeps_rows_are_compared_with_their_own_baselines(tmp_path, runs, data):
    for seed in range(3):
        add_run(runs / f"base{seed}", data, "base", seed, blur=2, variant={})
        add_run(runs / f"same{seed}", data, "same", seed + 3, blur=2, variant={"baseline": "base"})
    add_run(runs / "old-base", data, "base", blur=20, variant={}, epochs=1)
    add_run(runs / "worse", data, "worse", blur=9, variant={"baseline": "base"})
    add_run(runs / "lone", data, "lone", blur=0, variant={"baseline": "worse"})
    add_run(runs / "orphan", data, "orphan", variant={"baseline": "absent"})
    report = board(tmp_path)
    found = {name: row["differences"].get("coco/ap") for name, row in rows(report).items()}
    assert rows(report)["same"]["baseline"] == "base (epochs=3)" and found["orphan"] is None
    assert [
        (found[name]["verdict"], found[name]["includes_seeds"]) for name in ("same", "worse", "lone")
    ] == [
        ("within noise", True),
        ("worse", True),
        ("better", False),
    ]
    assert report["tables"][0]["title"] == "Streets, val" and "'absent'" in report["tables"][0]["notes"][0]
    assert "seed noise is not included" in (tmp_path / "out/leaderboard.md").read_text()


def test_intervals_follow_the_data_and_the_predictions(tmp_path, runs, data, monkeypatch):
    def outcome(*options):
        report = board(tmp_path, "--baseline", "a", *options)
        return rows(report)["b"]["differences"]["coco/ap"]["low"], " ".join(report["tables"][0]["notes"])

    add_run(runs / "a", data, "a")
    add_run(runs / "b", data, "b", blur=4)
    (tmp_path / "data").rename(tmp_path / "moved")
    low, notes = outcome()
    assert (
        low is None and "no longer at" in notes and "--data-root" in (tmp_path / "out/index.html").read_text()
    )
    write_data(tmp_path / "data", replace(TRUTH, boxes=TRUTH.boxes + 1))
    assert "not those that were scored" in outcome()[1]
    monkeypatch.setattr(differences, "WORTH_PROCESSES", 0)
    low, notes = outcome("--data-root", tmp_path / "moved")
    assert low < 0 and not notes

    (runs / "b").rename(runs / "renamed")
    assert outcome() == (low, "")  # from the cache, since the data is still elsewhere
    shutil.copy(runs / "a/predictions.json", runs / "renamed")
    assert "but the record has" in outcome()[1]
    (runs / "renamed/predictions.json").write_text("[{")
    assert "predictions.json" in outcome("--data-root", tmp_path / "moved")[1]
    (runs / "renamed/predictions.json").unlink()
    assert "is missing" in outcome()[1]


def test_a_relative_data_root_is_found_from_another_folder(tmp_path, runs, data):
    add_run(runs / "a", data, "a", data_root="data")
    assert rows(board(tmp_path, "--verify"))


def test_latencies_of_one_machine_alone_share_the_column(tmp_path, runs, data):
    for name, machine in ("a", "here"), ("b", "here"), ("c", "cluster"):
        add_run(runs / name, data, name)
        amend(runs / name, latency={"ms": 5, "machine": machine})

    def latencies():
        report = board(tmp_path)
        return report["tables"][0]["latency_machine"], [row["latency_ms"] for row in rows(report).values()]

    assert latencies() == ("here", [5, 5, None])
    network = entries.find_entries([runs])[0][0].network
    for name, timed in ("a", network), ("b", "another network"), ("c", network):
        save_json(runs / name / "latency.json", {"network": timed, "ms": {"here": 2}})
    assert latencies() == ("here", [2, 5, 2])


def test_a_loss_does_not_make_another_network(runs, data):
    for name, head in (
        ("a", {"loss_bbox": {"type": "A"}}),
        ("b", {"loss_bbox": {"type": "B"}}),
        ("c", {"width": 2}),
    ):
        add_run(runs / name, data, name, model={"bbox_head": head})
    a, b, c = (entry.network for entry in entries.find_entries([runs])[0])
    assert a == b != c


def test_damaged_and_unfinished_runs_are_listed(tmp_path, runs, data):
    good = add_run(runs / "good", data, "good")
    text = json.dumps(good)
    cases = {
        "cut": (text[:500], "damaged"),
        "list": ("[]", "damaged"),
        "deep": ('{"settings":' + "[" * 100_000, "damaged"),
        "binary": ("\udcff\0", "damaged"),
        "later": (json.dumps(good | {"format_version": 2}), "damaged"),
        "nan": (json.dumps(good | {"metrics": {"coco": {"ap": float("nan")}}}), "damaged"),
        "percent": (json.dumps(good | {"metrics": {"coco": {"ap": 55}}}), "damaged"),
        "split": (json.dumps(good | {"metrics_split": "test"}), "damaged"),
        "running": (json.dumps(good | {"status": "running", "metrics": {}}), "unfinished"),
        "unlabelled": (json.dumps(good | {"metrics": {}}), "unscored"),
    }
    for name, (content, _) in cases.items():
        (runs / name).mkdir()
        (runs / name / "run.json").write_text(content, errors="surrogateescape")
    for name, file, status in ("queued", "variant.json", "unfinished"), ("lost", "last.pth", "damaged"):
        (runs / name).mkdir()
        (runs / name / file).touch()
        cases[name] = "", status
    (runs / "good/run.json").write_text(json.dumps(good, indent=1), encoding="utf-8-sig", newline="\r\n")
    report = board(tmp_path)
    listed = {item["folder"].rpartition("/")[2]: item["status"] for item in report["unranked"]}
    assert list(rows(report)) == ["good"] and listed == {name: case[1] for name, case in cases.items()}


def test_no_wrong_value_in_a_record_breaks_the_page(tmp_path, runs, data):
    add_run(runs / "base", data, "base")
    good = add_run(runs / "good", data, "good", variant={"baseline": "base"}, classes=None, model={})

    def spoiled(part, depth):
        for key in part:
            yield from (part | {key: wrong} for wrong in (None, "x\0", [{}], -1, {}))
            if depth and isinstance(part[key], dict):
                yield from (part | {key: inner} for inner in spoiled(part[key], depth - 1))

    for number, record in enumerate(spoiled(good, 1)):
        shutil.copytree(runs / "good", runs / str(number))
        save_json(runs / str(number) / "run.json", record | {"seed": number + 1})
    report = board(tmp_path)
    ranked = sum(len(row["runs"]) for table in report["tables"] for row in table["rows"])
    assert ranked + len(report["unranked"]) == number + 3


def test_an_outside_detector_joins_through_score(tmp_path, runs, data, capsys):
    add_run(runs / "ours", data, "ours", blur=9)
    write_results(tmp_path / "theirs.json", TRUTH, FOUND)
    command = ["score", str(tmp_path / "data/val.json"), str(tmp_path / "theirs.json"), "--protocol", "voc"]
    assert main([*command, "--name", "Theirs", "--save", str(runs / "theirs")]) == 0
    (tmp_path / "theirs.json").unlink()
    theirs = rows(board(tmp_path, "--baseline", "ours", "--verify"))["Theirs"]
    assert (theirs["rank"], theirs["kind"], theirs["differences"]["coco/ap"]["verdict"]) == (
        1,
        "outside",
        "better",
    )
    assert main([*command, "--save", str(runs / "ours")]) == main([*command, "--name", "x"]) == 1
    assert "not empty" in capsys.readouterr().err


def test_each_rows_command_gives_its_scores(tmp_path, runs, capsys, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    truth, found = crowd(1, classes=("person", "rider", "bag"))
    options = {"classes": {"people": ["person", "rider"]}, "ignore_classes": ["bag"]}
    data = write_data(tmp_path / "it's data", truth, **options)
    add_run(runs / "$(a) b", data, "a", found=found[found.labels == 0], **options)
    [run] = rows(board(tmp_path))["a"]["runs"]
    assert all(str(tmp_path) not in path.read_text() for path in (tmp_path / "out").iterdir())
    capsys.readouterr()
    assert (
        main([word.replace("~", str(tmp_path)) for word in shlex.split(run["rescore"])[1:]] + ["--json"]) == 0
    )
    metrics = json.loads(capsys.readouterr().out)["metrics"]
    assert all(metrics[p][key] == run["scores"][f"{p}/{key}"] for p in metrics for key in ("ap", "recall"))


def test_verify_leaves_out_a_score_that_its_predictions_do_not_give(tmp_path, runs, data, capsys):
    add_run(runs / "honest", data, "honest")
    metrics = add_run(runs / "edited", data, "edited")["metrics"]
    metrics["paper"]["recall"] += 1e-4
    amend(runs / "edited", metrics=metrics)
    assert list(rows(board(tmp_path, "--verify", status=1))) == ["honest"]
    assert "paper/recall" in capsys.readouterr().err


def test_bad_input_is_one_message_and_overwrites_nothing(tmp_path, runs, data, capsys):
    def refusal(*arguments):
        assert main(["leaderboard", *map(str, arguments), "--out", str(tmp_path / "out")]) == 1
        return capsys.readouterr().err

    assert "not a folder" in refusal(runs) and "no run" in refusal(tmp_path / "data")
    add_run(runs / "a", data, "yolo11n")
    assert "Did you mean 'yolo11n'" in refusal(runs, "--baseline", "yolo11")
    assert "Did you mean 'coco'" in refusal(runs, "--protocol", "cocoa")
    assert "No run has" in refusal(runs, "--protocol", "voc")
    assert "does not exist" in refusal(runs, "--data-root", tmp_path / "absent")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/index.html").write_text("mine")
    assert "Choose another" in refusal(runs) and (tmp_path / "out/index.html").read_text() == "mine"
