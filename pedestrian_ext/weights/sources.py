"""Where weights come from: a file, a run's folder, a URL, or a model on the Hugging Face Hub."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

import torch

from pedestrian_ext.data.cache import digest
from pedestrian_ext.errors import InputError
from pedestrian_ext.files import cache_dir

HUB = re.compile(r"hf://(?P<repo>[^/@]+/[^/@]+)(?:@(?P<revision>[^/]+))?(?:/(?P<file>.+)|/?)")
# In place of the client's own, which reports on the libraries and tools that are in use.
HEADERS = {"user-agent": "pedestrian_ext"}


def is_remote(source: str) -> bool:
    return "://" in source


def locate(source: str) -> Path:
    """The local file. A remote one is downloaded once."""
    if not is_remote(source):
        path = Path(source).expanduser()
        return path / "best.pth" if path.is_dir() else path
    if on_hub := HUB.fullmatch(source):
        return _from_hub(source, **on_hub.groupdict())
    if urlsplit(source).scheme not in ("http", "https"):
        raise InputError(f"{source} should be a file, an http(s) URL, or hf://OWNER/NAME[@REVISION][/FILE].")
    path = cache_dir("weights") / f"{digest(source)}{Path(urlsplit(source).path).suffix}"
    if not path.exists():
        try:
            torch.hub.download_url_to_file(source, str(path), progress=sys.stderr.isatty())
        except (OSError, ValueError, HTTPException) as error:
            raise _unreachable(source, error) from None
    return path


@contextmanager
def located(source: str) -> Iterator[Path]:
    """For reading. A URL's file that cannot be read, such as a download that broke off, is not kept."""
    path = locate(source)
    try:
        yield path
    except InputError as error:
        if not is_remote(source):
            raise
        if not HUB.fullmatch(source):
            path.unlink(missing_ok=True)
        raise InputError(str(error).replace(str(path), source)) from None


def beside(source: str, name: str) -> Path:
    """Another file of the same folder, on disk or on the Hub."""
    if on_hub := HUB.fullmatch(source):
        file = PurePosixPath(on_hub["file"] or name).with_name(name)
        return _from_hub(f"{name} of {source}", on_hub["repo"], on_hub["revision"], str(file))
    return locate(source).with_name(name)


def _from_hub(source: str, repo: str, revision: str | None, file: str | None) -> Path:
    from huggingface_hub import hf_hub_download  # Slow to import, and seldom needed.

    try:
        return Path(hf_hub_download(repo, file or "model.safetensors", revision=revision, headers=HEADERS))
    except Exception as error:  # Each release raises the errors of another HTTP library.
        raise _unreachable(source, error) from None


def _unreachable(source: str, error: Exception) -> InputError:
    reason = str(error).strip().partition("\n")[0] or type(error).__name__
    return InputError(
        f"{source} cannot be downloaded ({reason}). Check the name and the connection, or give a local file."
    )
