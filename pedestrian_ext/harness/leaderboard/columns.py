"""Which scores a table shows, and what they are called."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

GENERAL = ("coco", "paper")
# Each protocol's columns. A key of three parts names a subset.
SHOWN = {
    "coco": ("precision", "recall", "ap50", "ap"),
    "paper": ("precision", "recall", "ap50", "ap"),
    "crowdhuman": ("ap50", "mr2", "ji"),
    "widerperson": ("easy/ap50", "medium/ap50", "ap50", "mr2"),
    "citypersons": ("mr2", "small/mr2", "heavy/mr2", "all/mr2"),
    "voc": ("ap50",),
}
RANKED_BY = {"coco": "ap", "paper": "ap", "crowdhuman": "mr2", "citypersons": "mr2"}  # else ap50
HEADLINES = {"widerperson": "hard", "citypersons": "reasonable"}
TITLES = {"precision": "P", "recall": "R", "ap50": "mAP50", "ap": "mAP50:95", "mr2": "MR-2", "ji": "JI"}
MOST_CLASSES = 3  # that get columns of their own


class Score(NamedTuple):
    protocol: str
    path: str

    @property
    def key(self) -> str:
        return f"{self.protocol}/{self.path}"

    @property
    def lower_is_better(self) -> bool:
        return self.path.endswith("mr2")

    @property
    def has_interval(self) -> bool:
        return self.path in ("ap50", "ap", "mr2")

    @property
    def title(self) -> str:
        part, _, metric = self.path.removeprefix("classes/").rpartition("/")
        title = TITLES[metric]
        if part or self.protocol not in (*GENERAL, "voc"):  # It is one class's.
            title = title.removeprefix("m")
        return f"{title} {part or HEADLINES.get(self.protocol, '')}".strip()

    def __str__(self) -> str:
        return f"{self.title} ({self.protocol})"


def ranking_score(protocol: str) -> Score:
    return Score(protocol, RANKED_BY.get(protocol, "ap50"))


def shown_scores(protocol: str, present: Collection[str], classes: Sequence[str]) -> list[Score]:
    """One general protocol's columns, then those of each benchmark that some row was scored by."""
    general = [p for p in (protocol, *GENERAL) if p in GENERAL and ranking_score(p).key in present][:1]
    scores = [Score(p, path) for p in general for path in SHOWN[p]]
    if len(classes) <= MOST_CLASSES:
        scores += [
            Score(p, f"classes/{name}/{m}") for p in general for name in classes for m in ("ap50", "ap")
        ]
    scores += [Score(p, path) for p in SHOWN if p not in GENERAL for path in SHOWN[p]]
    return [score for score in scores if score.key in present]
