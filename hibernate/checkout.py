"""Let the package be imported from a checkout, where `redact`, `scheduler` and `workers` lie beside it.

A script or `python -m` in the checkout's root imports this folder, even if a copy has been installed.
"""

import os
import sys

_PACKAGE = os.path.dirname(__file__)

if not os.path.isdir(os.path.join(_PACKAGE, "redact")):
    sys.modules["hibernate"].__path__.append(os.path.dirname(_PACKAGE))
