"""Progress bars, which show only on a terminal and leave nothing behind."""

from typing import Any

from tqdm import tqdm


class Bar(tqdm):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **{"leave": False, "disable": None} | options)
