import csv
import json
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from browser import opened
from harness.leaderboard.boards import add_run, amend, board, rows, write_data
from markdown_it import MarkdownIt

from pedestrian_ext.harness.leaderboard import latex, published
from pedestrian_ext.harness.leaderboard.sheets import Cell, Heading, Sheet

NAMES = [
    "<img src=x onerror=alert(1)></script>&amp;",
    "_private $x^$ costs $5",
    r"\input{/absent} 100% #1 ~ ^^M",
    "[link](http://a.b) | *b* `c` www.d.ef",
    '=1+1;"q",-- !`',
    "行人 Müller ß α-β 🚶",  # noqa: RUF001
    "{{ 7 * 7 }}",
    "1e5",
]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Twelve rows, so that some are grey."""
    root = tmp_path_factory.mktemp("board")
    data = write_data(root / "data")
    for place, name in enumerate([*NAMES, "plain", "line\nbreak\x1b", "slow", "untimed"]):
        for seed in range(1 + (name == "plain")):
            variant = {"baseline": None if name == "plain" else "plain", "dataset": "<b>&_$"}
            add_run(root / f"runs/{place}-{seed}", data, name, seed, blur=place, variant=variant)
    amend(root / "runs/11-0", latency=None)
    (root / "runs/<i>cut").mkdir()
    (root / "runs/<i>cut/run.json").write_text("{")
    code = "import sys; from pedestrian_ext.cli import main; main(); print(*sys.modules, file=sys.stderr)"
    command = ["leaderboard", root / "runs", "--out", root / "out", "--published", "--json"]
    done = subprocess.run([sys.executable, "-c", code, *command], capture_output=True, text=True, check=True)
    (root / "modules").write_text(done.stderr)
    assert json.loads(done.stdout) == json.loads((root / "out/leaderboard.json").read_text())
    return root


def test_neither_torch_nor_the_stack_is_imported(root):
    loaded = set((root / "modules").read_text().split())
    assert "matplotlib" in loaded and not loaded & {"torch", "mmengine", "mmdet", "mmcv"}


def test_the_page_sorts_filters_and_keeps_names_as_text(root):
    expected = rows(json.loads((root / "out/leaderboard.json").read_text()))
    with opened(root / "out/index.html") as page:
        table = page.locator("table.ranking")

        def names():
            return table.locator("tbody tr:visible td.name > span:first-of-type").all_inner_texts()

        assert names() == list(expected) and {*NAMES, "line break"} < set(names())
        assert page.evaluate("[...document.images].map((image) => image.naturalWidth > 0)") == [True] * 7
        for sign in 1, -1:
            table.get_by_role("button", name="Latency").click()
            times = [sign * expected[name]["latency_ms"] for name in names()[:-1]]
            assert times == sorted(times) and names()[-1] == "untimed"
        page.get_by_label("Filter by name").fill("MÜLLER 行")
        assert names() == [NAMES[5]]
        page.get_by_label("Filter by name").fill("")
        assert len(names()) == 12 and "<i>cut" in page.locator("#unranked").inner_text()
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_names_stay_text_in_markdown(root):
    tags, texts, parser = set(), set(), HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.add
    markdown = (root / "out/leaderboard.md").read_text(encoding="utf-8")
    parser.feed(MarkdownIt().enable(["table", "strikethrough"]).render(markdown))
    assert set(NAMES) < texts and not tags & {"img", "a", "b", "i", "code", "script", "s"}


def test_the_csv_has_every_digit_and_no_formula(root):
    with (root / "out/leaderboard.csv").open(encoding="utf-8-sig", newline="") as file:
        lines = {line["name"]: line for line in csv.DictReader(file)}
    assert {f"'{name}" if name[0] in "=1" else name for name in NAMES} < lines.keys()
    slow = rows(json.loads((root / "out/leaderboard.json").read_text()))["slow"]
    assert float(lines["slow"]["coco/ap"]) == slow["scores"]["coco/ap"]["mean"]
    assert float(lines["slow"]["coco/ap low"]) == slow["differences"]["coco/ap"]["low"] < 0
    assert (lines["SSD"]["source"], lines["SSD"]["rank"], lines["SSD"]["coco/ap"]) == ("published", "", "")


def test_figures_are_svg_and_pdf_with_names_as_text(root):
    files = sorted((root / "out/figures").iterdir())
    assert len(files) == 14 and all(path.read_bytes().startswith(b"%PDF") for path in files[::2])
    texts = set(ElementTree.parse(next(f for f in files if f.match("*recall.svg"))).getroot().itertext())
    assert {NAMES[1], NAMES[2], NAMES[5], "plain", "2 more"} < texts


def compiled(path):
    pdflatex = shutil.which("pdflatex") or pytest.skip("pdflatex is not installed")
    command = [pdflatex, "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", path.name]
    done = subprocess.run(command, cwd=path.parent, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    log = path.with_suffix(".log").read_text(errors="replace")
    assert "Missing character" not in log and "too large" not in log and path.with_suffix(".pdf").exists()
    return log


def test_latex_compiles_alone_and_inside_a_paper(root, tmp_path):
    text = shutil.copy(root / "out/leaderboard.tex", tmp_path / "tables.tex").read_text(encoding="ascii")
    assert r"\toprule" in text and r"M\"{u}ller" in text
    compiled(tmp_path / "tables.tex")
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}"
        r"\begin{document}\input{tables}\typeout{CARRIED ON}\end{document}"
    )
    assert "CARRIED ON" in compiled(tmp_path / "paper.tex")


def test_latex_takes_any_letter_and_any_number_of_rows(tmp_path):
    letters = [chr(code) for code in (*range(32, 0x500), *range(0x2010, 0x2028)) if chr(code).isprintable()]
    cells = [[Cell("".join(letters[start : start + 3]))] for start in range(len(letters))]
    sheet = Sheet("".join(letters[:95]), "", [Heading("Model", is_text=True)], cells)
    (tmp_path / "letters.tex").write_text(latex.to_latex([[sheet]], 0), encoding="ascii")
    compiled(tmp_path / "letters.tex")


def test_a_new_leaderboard_takes_only_its_own_stale_figures_away(root, tmp_path):
    shutil.copytree(root / "out", tmp_path / "out")
    (tmp_path / "out/figures/mine.svg").touch()
    shutil.copytree(root / "runs/<i>cut", tmp_path / "runs")
    report = board(tmp_path)
    assert [path.name for path in (tmp_path / "out/figures").iterdir()] == ["mine.svg"]
    assert not report["tables"] and not report["published"] and len(report["unranked"]) == 1


def test_the_published_tables_are_the_papers(real_data):
    with (real_data.parent / "published-results.csv").open() as file:
        expected = [[float(v) if v else None for v in line[5:]] for line in list(csv.reader(file))[1:]]
    ours = [
        row
        for table in published.published_tables()
        if table.paper in ("FA-YOLO", "YOLO-RAD")
        for row in table.rows
    ]
    assert [[*row.scores.values(), row.seconds] for row in ours] == expected
