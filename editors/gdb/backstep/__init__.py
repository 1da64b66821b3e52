"""gdb's commands for the history that a backstep stub keeps. The names here are those that other modules use."""

from .bookmarks import bookmark_name, delete_bookmark
from .calls import going_back, in_copy
from .changes import Search, go_to_change
from .commands import install
from .connection import Place, quietly, stub
from .expressions import (
    STRING,
    evaluate,
    is_bit_field,
    pin,
    pin_expression,
    without_effects,
)
from .navigation import navigator
from .origins import explanation
from .output import output_lines
from .points import BREAKPOINTS, WATCHPOINTS, stub_evaluates, without_breakpoints
from .records import save_history

__all__ = [
    "BREAKPOINTS",
    "STRING",
    "WATCHPOINTS",
    "Place",
    "Search",
    "bookmark_name",
    "delete_bookmark",
    "evaluate",
    "explanation",
    "go_to_change",
    "going_back",
    "in_copy",
    "is_bit_field",
    "navigator",
    "output_lines",
    "pin",
    "pin_expression",
    "quietly",
    "save_history",
    "stub",
    "stub_evaluates",
    "without_breakpoints",
    "without_effects",
]

install()
