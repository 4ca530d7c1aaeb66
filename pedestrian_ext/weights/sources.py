"""Where weights come from: a file, a run's folder, a URL, or a model on the Hugging Face Hub."""

import re
import sys
from pathlib import Path
from urllib.parse import urlsplit

import torch

from pedestrian_ext.data.cache import digest
from pedestrian_ext.errors import InputError
from pedestrian_ext.files import cache_dir

HUB = re.compile(r"hf://(?P<repo>[^/@]+/[^/@]+)(?:@(?P<revision>[^/]+))?(?:/(?P<file>.+)|/?)")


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
        except (OSError, ValueError) as error:
            raise _unreachable(source, error) from None
    return path


def _from_hub(source: str, repo: str, revision: str | None, file: str | None) -> Path:
    from huggingface_hub import hf_hub_download  # Slow to import, and seldom needed.

    try:
        if file is None:  # It has the class names, and lands beside the weights.
            hf_hub_download(repo, "config.json", revision=revision)
        return Path(hf_hub_download(repo, file or "model.safetensors", revision=revision))
    except Exception as error:  # Each release raises the errors of another HTTP library.
        raise _unreachable(source, error) from None


def _unreachable(source: str, error: Exception) -> InputError:
    reason = str(error).strip().partition("\n")[0] or type(error).__name__
    return InputError(
        f"{source} cannot be downloaded ({reason}). Check the name and the connection, or give a local file."
    )
