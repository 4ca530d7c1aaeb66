"""One module for each set of scoring rules, with ``evaluate(annotations, detections, curves)``."""
