"""Copies what mim looks for into the built package. All metadata is in pyproject.toml."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithMimFolder(build_py):
    def run(self) -> None:
        package = Path(self.build_lib, "pedestrian_ext")
        # A file left by an earlier build would be shipped, and mim refuses two configs of one name.
        shutil.rmtree(package, ignore_errors=True)
        super().run()
        for folder in ("configs", "projects", "tools"):
            shutil.copytree(folder, package / ".mim" / folder, ignore=shutil.ignore_patterns("__pycache__"))


setup(cmdclass={"build_py": BuildWithMimFolder})
