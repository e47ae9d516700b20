"""Lets the package be imported from a checkout, where three of its rooms lie beside it, not in it.

A script or `python -m` in the checkout's root imports this folder, even if a copy has been installed.
"""

import sys
from pathlib import Path

_PACKAGE = Path(__file__).parent

if not (_PACKAGE / "redact").is_dir():
    sys.modules["hibernate"].__path__.append(str(_PACKAGE.parent))
