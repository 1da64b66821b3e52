"""The commands `origin` and `heap`."""

from __future__ import annotations

import contextlib
import json
import signal
from collections.abc import Callable, Iterator
from typing import Any

import gdb

from .connection import stub
from .expressions import evaluate, without_effects
from .navigation import navigator

Explanation = dict[str, Any]


@contextlib.contextmanager
def held_interrupts() -> Iterator[Callable[[], bool]]:
    """Gives a test for Ctrl-C, which gdb must not act on in the midst of the stub's reply."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield lambda: signal.sigtimedwait({signal.SIGINT}, 0) is not None
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def search(command: str, arguments: str, cancelled: Callable[[], bool] = bool) -> Explanation:
    """Runs a monitor command in turns. After Ctrl-C it returns what has been found so far."""
    with held_interrupts() as interrupted:
        reply = stub.ask(f"{command} --format json --turns {arguments}")
        while not reply.startswith("{"):
            gdb.write(reply)
            gdb.flush()
            reply = stub.ask(f"{command} --format json {'--stop' if interrupted() or cancelled() else '--more'}")
    found: Explanation = json.loads(reply)
    return found


def in_memory(expression: str) -> tuple[int, int] | None:
    """Returns the address and size of a value, unless it is in a register or optimized out."""
    with without_effects():
        value = evaluate(expression)
        if value.type.strip_typedefs().code in (gdb.TYPE_CODE_REF, gdb.TYPE_CODE_RVALUE_REF):
            value = value.referenced_value()
        return None if value.address is None else (int(value.address), value.type.sizeof)


def frame_number() -> int:
    """Counts as the stub does, without the frames that gdb makes up for tail calls."""
    number, frame = 0, gdb.selected_frame().newer()
    while frame:
        number += frame.type() != gdb.TAILCALL_FRAME
        frame = frame.newer()
    return number


def explanation(expression: str, name: str = "", cancelled: Callable[[], bool] = bool) -> Explanation:
    """Returns what `backstep explain --format json` prints, for the selected frame. An empty expression means the failure."""
    if not expression:
        return search("origin", "", cancelled)
    where = in_memory(expression)
    place = f"--bytes {where[0]:#x},{where[1]}" if where else f"--frame {frame_number()}"
    return search("origin", f"{place} -- {name or expression}", cancelled)


def origin(expression: str) -> None:
    """Show where a value came from, and go there.
    Usage: origin [EXPRESSION]
    It follows the value back through copies, threads and processes. With no expression, it starts from
    the crash or the abort. Ctrl-C shows the chain so far, and `undo` comes back."""
    known = [step for step in explanation(expression)["chain"] if step["kind"] != "unknown"]
    gdb.write(stub.ask("origin --more"))
    if known:
        navigator.move(f"goto {known[-1]['moment']}")
        select_line(known[-1])
        gdb.execute("frame")


def select_line(step: Explanation) -> None:
    """Leaves the frames of libraries, for the one that a step names."""
    with contextlib.suppress(gdb.error):
        frame: gdb.Frame | None = gdb.newest_frame()
        while frame and step["line"] and frame.find_sal().line != step["line"]:
            frame = frame.older()
        if frame:
            frame.select()


def heap(expression: str) -> None:
    """Show who allocated and who freed the blocks that have held an address.
    Usage: heap ADDRESS
    The newest comes first. `record goto MOMENT` goes to one."""
    if not expression:
        raise gdb.GdbError("Expected an address, as in `heap order` or `heap &order->total`.")
    with without_effects():
        value = evaluate(expression)
        is_scalar = value.type.strip_typedefs().is_scalar
        if not is_scalar and value.address is None:
            raise gdb.GdbError(f"{expression} is neither an address nor in memory.")
        address = int(value if is_scalar else value.address)
    search("heap", f"{address % 2**64:#x}")
    gdb.write(stub.ask("heap --more"))
