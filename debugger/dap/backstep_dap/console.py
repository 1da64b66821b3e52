"""The debug console, which takes an expression, or a prefix and one of gdb's commands."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import backstep
import gdb

from . import stack, variables
from .protocol import Body, in_gdb_thread, serve, wrap
from .session import session

# Those of Microsoft's C++ extension and of lldb-dap.
PREFIX = re.compile(r"\s*(?:-exec\s|`)\s*")


def is_command(word: str) -> bool:
    try:
        return not backstep.quietly(f"help {word}").startswith(("Undefined", "Ambiguous"))
    except gdb.error:
        return False


def evaluate_typed(arguments: Body) -> Body:
    try:
        return variables.evaluate(**arguments)
    except gdb.error as failure:
        text = arguments["expression"].strip()
        word = re.match(r"[a-z][\w-]*", text)
        if word and re.match("No symbol|A syntax error", str(failure)) and is_command(word[0]):
            raise gdb.GdbError(f"{failure} For gdb's command, type: -exec {text}") from None
        raise


def evaluate(run_command: Callable[..., Body], /, **arguments: Any) -> Body:
    typed = arguments.get("context") == "repl"
    if session.running:
        raise gdb.GdbError("The program is running: pause it first." if typed else "notStopped")
    if not typed:
        return in_gdb_thread(lambda: variables.evaluate(**arguments))
    prefix = PREFIX.match(arguments["expression"])
    if not prefix:
        return in_gdb_thread(lambda: evaluate_typed(arguments))
    in_gdb_thread(lambda: stack.select(arguments.get("frameId")))
    return run_command(expression=arguments["expression"][prefix.end():], context="repl")


def complete(**arguments: Any) -> Body:
    """Each label replaces the word before the cursor."""
    stack.select(arguments.get("frameId"))
    lines = arguments["text"].splitlines() or [""]
    text = lines[min(arguments.get("line") or 1, len(lines)) - 1][:arguments["column"] - 1]
    prefix = PREFIX.match(text)
    line = text[prefix.end():] if prefix else "print " + text
    word = re.search(r"[\w-]*$" if prefix else r"\w*$", line)
    assert word
    if not prefix and not word[0] and not line.endswith((".", "->")):
        return {"targets": []}  # gdb would read every symbol
    matches = [match for match in backstep.quietly("complete " + line).splitlines() if match.startswith(line) and " *** " not in match]
    return {"targets": [{"label": match[word.start():], "length": len(word[0])} for match in matches]}


def install() -> None:
    wrap("evaluate", evaluate)
    serve("completions", complete)
