"""Imported by the fork server alone, before it forks the first job."""

import gc
import importlib

gc.disable()  # tracking torch's million objects for cycles would cost a second
importlib.import_module("rltrain.sweeps.worker")
# Each job would spend most of a second on these, to draw its curve.
importlib.import_module("matplotlib.figure")
importlib.import_module("matplotlib.backends.backend_agg")
gc.freeze()  # else each job would copy their memory
gc.set_threshold(50_000)
gc.enable()
