"""What the fork server imports once, so that no run waits for it."""

import importlib

from pedestrian_ext.logs import hold_warnings

hold_warnings()
importlib.import_module("pedestrian_ext.engine")
