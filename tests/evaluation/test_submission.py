from dataclasses import replace

from evaluation.scenes import annotate, detect

from pedestrian_ext.evaluation import write_submission


def test_each_image_gets_a_count_and_its_people_best_first(tmp_path):
    truth = replace(annotate([[], [], []], ("person", "bag")), labelled=False)
    found = detect([[], [(1, 2, 3, 4, 0.25), (5, 6, 7, 8.5, 0.75), (1, 1, 2, 2, 0.9, 1)], []])
    write_submission(tmp_path / "out", truth, found)
    assert {file.name: file.read_bytes() for file in (tmp_path / "out").iterdir()} == {
        "000001.txt": b"0\n",
        "000002.txt": b"2\n5.0 6.0 7.0 8.5 0.75\n1.0 2.0 3.0 4.0 0.25\n",
        "000003.txt": b"0\n",
    }
