"""Train and compare pedestrian detectors in crowds and bad weather."""

__version__ = "0.1.0"
