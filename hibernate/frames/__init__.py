"""Rewrite, capture and re-enter coroutines. No I/O beyond reading a function's source."""

from hibernate.frames.clean_up import is_cleaning_up, read_clean_up_blocks
from hibernate.frames.draft import FRAME
from hibernate.frames.frame import Frame, Stack, current_stack
from hibernate.frames.function import Resumable
from hibernate.frames.function_like import FunctionLike
from hibernate.frames.saving import SavedFrame, Variable, local_values, restore, save, variables
from hibernate.frames.step import Step

__all__ = [
    "FRAME",
    "Frame",
    "FunctionLike",
    "Resumable",
    "SavedFrame",
    "Stack",
    "Step",
    "Variable",
    "current_stack",
    "is_cleaning_up",
    "local_values",
    "read_clean_up_blocks",
    "restore",
    "save",
    "variables",
]
