"""Rewrite coroutines so that they can be saved at an await and entered there again.

The only I/O in this package is reading a function's source.
"""

from hibernate.frames.actions import Action, Kind
from hibernate.frames.adopted import Adopted, adopt, function_of
from hibernate.frames.clean_up import is_cleaning_up, read_clean_up_blocks
from hibernate.frames.compiled import CompiledFunction
from hibernate.frames.draft import FRAME
from hibernate.frames.format_1_reach import Format1Reader
from hibernate.frames.frame import GENERATOR_MANAGERS, Frame, Stack, current_stack, frames_under
from hibernate.frames.function import Resumable
from hibernate.frames.function_like import FunctionLike
from hibernate.frames.generators import AsyncGenerator, BaseGenerator, Generator
from hibernate.frames.labels import Outline, in_pieces
from hibernate.frames.listing import Listing, Position
from hibernate.frames.matching import Mismatch, Moved
from hibernate.frames.meanings import Hints
from hibernate.frames.moves import Move, Sides, likely_moves, moved_steps
from hibernate.frames.reach import Reader
from hibernate.frames.references import Reference
from hibernate.frames.restoring import explaining, restore, upgrade_advice
from hibernate.frames.saving import (
    SavedFrame,
    Variable,
    held_values,
    hidden_values,
    local_values,
    save,
    values_in,
    variables,
)
from hibernate.frames.source import present_qualname
from hibernate.frames.step import Step
from hibernate.frames.upgrades import Upgrade, refuse_if_newer

__all__ = [
    "FRAME",
    "GENERATOR_MANAGERS",
    "Action",
    "Adopted",
    "AsyncGenerator",
    "BaseGenerator",
    "CompiledFunction",
    "Format1Reader",
    "Frame",
    "FunctionLike",
    "Generator",
    "Hints",
    "Kind",
    "Listing",
    "Mismatch",
    "Move",
    "Moved",
    "Outline",
    "Position",
    "Reader",
    "Reference",
    "Resumable",
    "SavedFrame",
    "Sides",
    "Stack",
    "Step",
    "Upgrade",
    "Variable",
    "adopt",
    "current_stack",
    "explaining",
    "frames_under",
    "function_of",
    "held_values",
    "hidden_values",
    "in_pieces",
    "is_cleaning_up",
    "likely_moves",
    "local_values",
    "moved_steps",
    "present_qualname",
    "read_clean_up_blocks",
    "refuse_if_newer",
    "restore",
    "save",
    "upgrade_advice",
    "values_in",
    "variables",
]
