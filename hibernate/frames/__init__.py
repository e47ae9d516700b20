"""Rewrite, capture and re-enter coroutines. No I/O beyond reading a function's source."""

from hibernate.frames.clean_up import is_cleaning_up, read_clean_up_blocks
from hibernate.frames.draft import FRAME
from hibernate.frames.frame import Frame, Stack, current_stack
from hibernate.frames.function import Resumable
from hibernate.frames.function_like import FunctionLike
from hibernate.frames.labels import in_pieces
from hibernate.frames.matching import Mismatch, moved
from hibernate.frames.meanings import Hints
from hibernate.frames.reach import calls_around
from hibernate.frames.restoring import explaining, restore
from hibernate.frames.saving import SavedFrame, Variable, local_values, save, values_in, variables
from hibernate.frames.source import present_qualname
from hibernate.frames.step import Step
from hibernate.frames.upgrades import Upgrade, refuse_if_newer

__all__ = [
    "FRAME",
    "Frame",
    "FunctionLike",
    "Hints",
    "Mismatch",
    "Resumable",
    "SavedFrame",
    "Stack",
    "Step",
    "Upgrade",
    "Variable",
    "calls_around",
    "current_stack",
    "explaining",
    "in_pieces",
    "is_cleaning_up",
    "local_values",
    "moved",
    "present_qualname",
    "read_clean_up_blocks",
    "refuse_if_newer",
    "restore",
    "save",
    "values_in",
    "variables",
]
