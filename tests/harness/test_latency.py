import json
import shutil

from runs import contents, record, train

from pedestrian_ext.cli import main
from pedestrian_ext.engine import commands, machine


def test_each_network_is_timed_once_and_no_record_changes(scenes, tmp_path, monkeypatch, capsys):
    runs, sizes, measure = tmp_path / "runs", [], machine.measure_latency
    first = train(scenes, runs / "first")
    for name, change in ("second", {"seed": 1}), ("running", {"status": "running"}):
        shutil.copytree(first, runs / name, ignore=shutil.ignore_patterns("*.pth"))
        (runs / name / "run.json").write_text(json.dumps(record(first) | change))
    commands.test("yolov8n.py", first / "best.pth", {"img_size": 96})
    commands.test("yolov8n.py", first / "best.pth")

    def elsewhere(model, img_size, device):
        sizes.append(img_size)
        return measure(model, img_size, device) | {"machine": "another machine"}

    monkeypatch.setattr(machine, "measure_latency", elsewhere)
    before = contents(runs)
    assert main(["latency", str(runs)]) == 0
    assert sizes == [64, 96] and before.items() < contents(runs).items()
    assert {path.parent.name for path in contents(runs).keys() - before.keys()} == {
        "first",
        "second",
        "test",
        "test-2",
    }

    capsys.readouterr()
    assert main(["leaderboard", str(runs), "--out", str(tmp_path / "out"), "--verify", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    [table] = report["tables"]
    assert table["latency_machine"] == "another machine" and all(row["latency_ms"] for row in table["rows"])
    seeds = {row["name"]: len(row["runs"]) for row in table["rows"]}
    assert seeds == {"yolov8n (img_size=64)": 2, "yolov8n (img_size=96)": 1}
    assert [item["status"] for item in report["unranked"]] == ["repeat", "unfinished"]

    assert main(["latency", str(runs / "second")]) == 1
    assert "best.pth does not exist" in capsys.readouterr().err
