"""One module for each set of scoring rules, with the functions ``evaluate`` and ``resample``."""
