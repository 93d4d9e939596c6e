"""One table of cases for the ops, a module for each family. `test_op_table.py` runs it."""

import importlib
import pkgutil

from op_cases.table import CASES

for module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{module.name}")

__all__ = ["CASES"]
