"""Train and compare pedestrian detectors in crowds and bad weather."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pedestrian_ext.inference.detector import Detector

__all__ = ["Detector"]
__version__ = "0.1.0"


def __getattr__(name: str) -> type[Detector]:
    """Imports ``Detector`` on first use, since every command imports this package."""
    if name != "Detector":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from pedestrian_ext.inference.detector import Detector

    return Detector
