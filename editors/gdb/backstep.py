"""gdb's commands for the history that a backstep stub keeps. Load it with `source backstep.py`.

It adds `when`, `last`, `undo`, `pass-hits` and `kernel-events`. Once gdb has met a stub that can go backwards,
the `record` and bookmark commands use the stub's history too. It needs gdb 13 or later.
"""

from __future__ import annotations

import codecs
import contextlib
import itertools
import re
import sys
import types
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gdb

WATCHPOINTS = (gdb.BP_WATCHPOINT, gdb.BP_HARDWARE_WATCHPOINT, gdb.BP_READ_WATCHPOINT, gdb.BP_ACCESS_WATCHPOINT)
BREAKPOINTS = (gdb.BP_BREAKPOINT, gdb.BP_HARDWARE_BREAKPOINT)
MOST_UNDONE = 10_000


def quietly(command: str) -> str:
    """Returns what a command prints. It must not be one that a front end has to hear of.

    Under MI, gdb 18 captures notifications too, and the target's text as the records that would carry it.
    """
    text = gdb.execute(command, to_string=True)
    return re.sub(r'(?m)^@"(.*)"\n', lambda record: codecs.escape_decode(record[1])[0].decode(errors="replace"), text)


class Place(NamedTuple):
    """A position in a process's history, and the thread that runs there."""

    pid: int
    position: str
    tid: int


class Stub:
    """Sends monitor commands, which gdb's own hooks then leave alone."""

    def __init__(self) -> None:
        self.command: str | None = None
        self.failure: gdb.error | None = None
        self.known: dict[int, bool] = {}

    def ask(self, command: str) -> str:
        """Returns what the stub prints, or raises its complaint."""
        if not isinstance(gdb.selected_inferior().connection, gdb.RemoteTargetConnection):
            raise gdb.GdbError("gdb is not connected to backstep: use `backstep debug`, or `target remote`.")
        self.command, self.failure = command, None
        try:
            # An older gdb prints the complaint and raises something vaguer, so it is caught inside the capture.
            text = quietly("python __import__('backstep').stub.relay()")
        finally:
            self.command = None
        if self.failure:
            raise gdb.GdbError(text.strip() or re.sub(r"^Protocol error with Rcmd: |\.$", "", str(self.failure)))
        return text.partition("gdb has not noticed")[0]

    def relay(self) -> None:
        try:
            gdb.execute(f"monitor {self.command}")
        except gdb.error as failure:
            self.failure = failure

    def goes_back(self) -> bool:
        """Tells whether this is backstep, with recording allowed. A stub that cannot go back is not asked."""
        connection = gdb.selected_inferior().connection
        if not isinstance(connection, gdb.RemoteTargetConnection):
            return False
        if connection.num not in self.known:
            self.known[connection.num] = False
            with contextlib.suppress(gdb.GdbError):
                offered = "enabled" in quietly("show remote reverse-continue-packet")
                self.known[connection.num] = offered and "record start" in self.ask("help")
        return self.known[connection.num]

    def place(self) -> Place | None:
        """Returns None without a history. It is asked at every stop, so it must not read a PT history."""
        try:
            found = self.goes_back() and re.search(r"position (\S+), thread (\d+)", self.ask("when briefly"))
        except gdb.GdbError:
            return None
        return Place(gdb.selected_inferior().pid, found[1], int(found[2])) if found else None


class Navigator:
    """Keeps gdb's picture true when the stub moves unasked by gdb, and remembers the way for `undo`."""

    def __init__(self) -> None:
        self.visited: deque[Place] = deque(maxlen=MOST_UNDONE)
        # While it is busy, stops are only parts of one move. The listeners hear of the whole.
        self.busy = False
        self.listeners: list[Callable[[], None]] = []
        self.origin: Place | None = None

    def visit(self, place: Place | None) -> None:
        if not place or (self.visited and self.visited[-1].pid != place.pid):
            self.visited.clear()
        if place and (not self.visited or self.visited[-1] != place):
            self.visited.append(place)

    def stopped(self, _: gdb.StopEvent) -> None:
        if stub.goes_back():
            take_over_record_commands()
            # In history all threads move, even those that gdb believes it has held still.
            if len(gdb.selected_inferior().threads()) > 1:
                gdb.execute("maintenance flush register-cache")
            if not self.busy:
                self.visit(stub.place())
        if print_when.value and not self.busy:
            with contextlib.suppress(gdb.GdbError):
                gdb.write(stub.ask("when"))

    def depart(self) -> None:
        self.origin = stub.place()
        # Changing a variable makes a new position, but is no move.
        if self.origin and self.visited and self.visited[-1].pid == self.origin.pid:
            self.visited.pop()
        self.visit(self.origin)

    def arrive(self, resumed: bool = False) -> None:
        place = stub.place()
        self.visit(place)
        if place != self.origin or resumed:
            forget_state(place)
            for listener in self.listeners:
                listener()

    def before_monitor(self) -> None:
        if stub.command is None:
            self.depart()

    def after_monitor(self) -> None:
        if stub.command is None:
            self.arrive()

    def move(self, command: str) -> str:
        """Runs a monitor command that may move the program, and returns what it prints."""
        self.depart()
        try:
            return stub.ask(command)
        finally:
            self.arrive()


def forget_state(place: Place | None) -> None:
    """Makes gdb read the threads, registers, memory and libraries afresh."""
    threads = gdb.selected_inferior().threads()  # which asks the stub
    current = [thread for thread in threads if place and thread.ptid[1] == place.tid]
    if threads and (current or gdb.selected_thread() not in threads):
        (current or threads)[0].switch()
    gdb.execute("maintenance flush register-cache")
    gdb.execute("maintenance flush dcache")
    with contextlib.suppress(gdb.error):
        gdb.execute("sharedlibrary" if gdb.parameter("auto-solib-add") else "sharedlibrary ^$")
    for point in gdb.breakpoints():
        if point.type in WATCHPOINTS and point.enabled:
            point.enabled = False  # so that it forgets its old value
            with contextlib.suppress(gdb.error):  # gdb has said why it cannot be watched here
                point.enabled = True


def go(command: str) -> None:
    navigator.move(command)
    gdb.execute("frame")


pins = itertools.count(1)
# A condition pins the same element at every hit, and gdb never frees a variable.
pinned_at: dict[int, str] = {}


def pin(value: gdb.Value, member: str | None = None) -> str | None:
    """Returns an expression for the memory of a value, or of its member, that holds in any frame.

    It returns None for a value that is not in memory. A bit-field can be named only as a member.
    """
    if value.type.strip_typedefs().code in (gdb.TYPE_CODE_REF, gdb.TYPE_CODE_RVALUE_REF):
        value = value.referenced_value()
    if member and value.type.strip_typedefs().code == gdb.TYPE_CODE_PTR:
        value = value.dereference()
    if value.address is None:
        return None
    name = pinned_at.get(int(value.address))
    if not name or gdb.convenience_variable(name).type != value.address.type:
        name = pinned_at[int(value.address)] = f"_backstep_pin{next(pins)}"
        gdb.set_convenience_variable(name, value.address)
    return f"(*${name}).{member}" if member else f"*${name}"


def is_bit_field(parent: gdb.Value, member: str) -> bool:
    def holds(record: gdb.Type) -> bool:
        record = record.strip_typedefs()
        if record.code in (gdb.TYPE_CODE_PTR, gdb.TYPE_CODE_REF, gdb.TYPE_CODE_RVALUE_REF):
            return holds(record.target())
        return record.code in (gdb.TYPE_CODE_STRUCT, gdb.TYPE_CODE_UNION) and any(
            holds(field.type) if field.is_base_class or not field.name else field.name == member and field.bitsize > 0
            for field in record.fields()
        )

    return holds(parent.type)


@contextlib.contextmanager
def without_effects() -> Iterator[None]:
    with gdb.with_parameter("may-write-memory", False), gdb.with_parameter("may-call-functions", False):
        yield


STRING = r'"(?:\\.|[^"\\])*"'
# A string, to be passed over, or a chain such as shop->prices["bread"].low, with subscripts in subscripts.
SUBSCRIPT = rf"\[(?:{STRING}|\[[^][]*\]|[^][\"])*\]"
CHAIN = re.compile(rf"{STRING}|(?<![\w.$])(?<!->)[\w$:]+(?:(?:\.|->)\w+|{SUBSCRIPT})+")


def map_element(container: str, key: str) -> gdb.Value | None:
    """Looks through a map's pretty-printer. Returns None for what is not a map.

    gdb cannot make a key out of a literal, and operator[] would add a missing one to the program's map.
    """
    def spelled(value: Any) -> str:
        return gdb.Value(value).format_string(max_elements=0, repeat_threshold=0, deref_refs=True, address=False).strip()

    try:
        with without_effects():
            printer = gdb.default_visualizer(gdb.parse_and_eval(container))
    except gdb.error:
        return None
    if not hasattr(printer, "display_hint") or printer.display_hint() != "map":
        return None
    wanted = spelled(evaluate(key))
    children = (child for _, child in printer.children())
    for found, element in zip(children, children):
        if spelled(found) == wanted:
            return element
    raise gdb.error(f"{container} has no element {wanted}.")


def resolve_maps(expression: str) -> str:
    """Returns an expression in which convenience variables stand for the elements of maps."""
    def resolve(chain: re.Match[str]) -> str:
        if chain[0].startswith('"'):
            return chain[0]
        resolved, done = "", 0
        for subscript in re.finditer(SUBSCRIPT, chain[0]):
            resolved += chain[0][done:subscript.start()]
            element = map_element(resolved, subscript[0][1:-1])
            pinned = None if element is None else pin(element)
            resolved = f"({pinned})" if pinned else f"{resolved}[{resolve_maps(subscript[0][1:-1])}]"
            done = subscript.end()
        return resolved + chain[0][done:]

    return CHAIN.sub(resolve, expression) if "[" in expression else expression


def evaluate(expression: str, **options: bool) -> gdb.Value:
    """Is gdb.parse_and_eval, with subscripts of maps."""
    return gdb.parse_and_eval(resolve_maps(expression), **options)


def pin_expression(expression: str) -> str | None:
    with without_effects():
        expression = resolve_maps(expression)
        value = gdb.parse_and_eval(expression)
        parts = re.fullmatch(r"(.+)(?:\.|->)\s*(\w+)|(\w+)", expression.strip())
        if parts and value.address is not None:
            with contextlib.suppress(gdb.error):  # it is not a member after all
                parent, member = gdb.parse_and_eval(parts[1] or "this"), parts[2] or parts[3]
                if is_bit_field(parent, member) and parent[member].address == value.address:
                    return pin(parent, member)
        return pin(value)


@contextlib.contextmanager
def without_breakpoints() -> Iterator[None]:
    points = [point for point in gdb.breakpoints() if point.enabled]
    try:
        for point in points:
            point.enabled = False
        yield
    finally:
        for point in points:
            if point.is_valid():
                with contextlib.suppress(gdb.error):
                    point.enabled = True


@contextlib.contextmanager
def only_watching(expression: str) -> Iterator[gdb.Breakpoint]:
    with without_breakpoints():
        watchpoint = gdb.Breakpoint(expression, gdb.BP_WATCHPOINT, gdb.WP_WRITE, internal=True)
        try:
            yield watchpoint
        finally:
            if watchpoint.is_valid():
                watchpoint.delete()


def search_back(watched: str) -> bool:
    """Goes back until the expression changes, past signals. Returns False if the history ends first."""
    stops: list[gdb.StopEvent] = []
    note = stops.append
    gdb.events.stop.connect(note)
    try:
        with only_watching(watched) as watchpoint, gdb.with_parameter("suppress-cli-notifications", True):
            while True:
                gdb.execute("continue" if gdb.parameter("exec-direction") == "reverse" else "reverse-continue")
                if not stops or not isinstance(stops[-1], gdb.SignalEvent):
                    return watchpoint.is_valid() and watchpoint.hit_count > 0
                if stops.pop().stop_signal == "SIGINT":
                    raise gdb.GdbError("Interrupted, with no change found so far. `undo` goes back to the start.")
    finally:
        gdb.events.stop.disconnect(note)


def shown(expression: str) -> str:
    try:
        return str(gdb.parse_and_eval(expression))
    except gdb.error as failure:
        return f"<{failure}>"


class Search(NamedTuple):
    name: str
    watched: str


searches: list[Search] = []


def go_to_change(search: Search) -> None:
    stub.ask("history")  # which explains if there is none
    searches[:] = [search]
    after = shown(search.watched)
    navigator.depart()
    origin = navigator.origin
    navigator.busy = True
    try:
        found = search_back(search.watched)
        if not found and origin:
            stub.ask(f"goto {origin.position}")
    finally:
        navigator.busy = False
        navigator.arrive(resumed=True)
    if found:
        gdb.write(f"{search.name} is about to change from {shown(search.watched)} to {after}.\n")
    else:
        gdb.write(f"No earlier change of {search.name} is in the history, so the program has not moved.\n")
    gdb.execute("frame")


def last(expression: str) -> None:
    """Go back to the previous change of a value.
    Usage: last [EXPRESSION]
    It stops just before the store, whatever breakpoints lie between. A value in memory is followed
    by its address, out of its scope too. With no expression, it follows the same value further back."""
    if expression:
        go_to_change(Search(expression, pin_expression(expression) or expression))
    elif searches:
        go_to_change(searches[0])
    else:
        raise gdb.GdbError("Expected an expression, as in `last order->customer`.")


def when(_: str) -> None:
    """Show the position in the history, its thread and its time.
    Usage: when
    `record goto POSITION` comes back here."""
    gdb.write(stub.ask("when"))


def undo(_: str) -> None:
    """Return to where the program was before the last move, in either direction.
    Usage: undo
    Repeat it to undo the moves before that."""
    if not stub.place():
        stub.ask("history")  # which explains why there is none
    navigator.depart()
    if len(navigator.visited) < 2:
        raise gdb.GdbError("There is no move to undo.")
    stub.ask(f"goto {navigator.visited[-2].position}")
    navigator.visited.pop()
    navigator.visited.pop()
    navigator.arrive()
    gdb.execute("frame")


def kernel_events(argument: str) -> None:
    """List the kernel events on each side of the current position, or go to one.
    Usage: kernel-events [COUNT]
           kernel-events goto NUMBER
    backstep collects them if it is given --kernel-events."""
    if argument.startswith("goto"):
        go(f"kernel {argument}")
    else:
        gdb.write(stub.ask(f"kernel {argument}"))


def pass_hits(argument: str) -> None:
    """Pass the next hits of a breakpoint, in either direction, without gdb hearing of them.
    Usage: pass-hits BREAKPOINT COUNT
    It is `ignore` for large counts. With no argument, it shows how many are left."""
    words = argument.split(maxsplit=1)
    if not words:
        gdb.write(stub.ask("ignore"))
        return
    number = int(gdb.parse_and_eval(words[0]))
    point = next((point for point in gdb.breakpoints() if point.number == number), None)
    if len(words) < 2 or point is None or point.type not in BREAKPOINTS or not point.locations:
        raise gdb.GdbError("Expected the number of a breakpoint that is not pending, and a count, as in `pass-hits 1 50000`.")
    if point.thread is not None or (point.condition and not stub_evaluates(point)):
        raise gdb.GdbError("Only gdb can tell which hits of that breakpoint count: use `ignore`.")
    passed_addresses[number] = " ".join(hex(location.address) for location in point.locations)
    gdb.write(stub.ask(f"ignore {max(int(gdb.parse_and_eval(words[1])), 0)} {passed_addresses[number]}"))


def stub_evaluates(point: gdb.Breakpoint) -> bool:
    try:
        for location in point.locations:
            scope = f"-at '{location.source[0]}':{location.source[1]}, " if location.source else ""
            quietly(f"maintenance agent-eval {scope}{point.condition}")
    except gdb.error:
        return False
    return "host" not in quietly("show breakpoint condition-evaluation")


passed_addresses: dict[int, str] = {}


def forget_passes(point: gdb.Breakpoint) -> None:
    """The stub knows a count by its addresses, where the next breakpoint must not inherit it."""
    if addresses := passed_addresses.pop(point.number, None):
        with contextlib.suppress(gdb.GdbError):
            stub.ask(f"ignore 0 {addresses}")


def start_recording(_: str) -> None:
    """Record from here on, in backstep if that is the target, or else in gdb."""
    if stub.goes_back():
        gdb.write(navigator.move("record start"))
    else:
        start_gdbs_recorder()


def start_gdbs_recorder() -> None:
    quietly("target record")  # its old name is a command of its own, which still leads there


def before_record_stop() -> None:
    """gdb's `record stop` must stay, since nothing else ends `record btrace`. It gets an empty log to end."""
    if gdb.current_recording() is None and stub.goes_back():
        if stub.place():
            navigator.move("record stop")
        start_gdbs_recorder()


def record_goto(argument: str) -> None:
    """Go to a place in the history.
    Usage: record goto begin|end|BOOKMARK|POSITION
    `when` shows a position. Under `record btrace`, give the number of an instruction."""
    goal = "begin" if argument == "start" else argument
    own = gdb.current_recording()
    if own is None:
        go(f"goto {goal}")
    elif own.method != "btrace":
        raise gdb.GdbError("gdb's `record goto` has given way to backstep's: start a new gdb to use it.")
    elif goal in ("begin", "end"):
        own.goto(getattr(own, goal))
    elif 1 <= (number := int(gdb.parse_and_eval(goal))) <= len(own.instruction_history):
        own.goto(own.instruction_history[number - 1])
    else:
        raise gdb.GdbError("No such instruction.")


def info_record(_: str) -> None:
    """Show what the history covers, and the memory that it takes."""
    own = gdb.current_recording()
    if own is not None:
        gdb.write(f"Active record target: record-{own.method}\nRecording format: {own.format}.\n")
        if own.method == "btrace":
            instructions, functions = len(own.instruction_history or ()), len(own.function_call_history or ())
            gdb.write(f"Recorded {instructions} instructions in {functions} functions.\n")
            if own.replay_position:
                gdb.write(f"Replay in progress.  At instruction {own.replay_position.number}.\n")
    elif stub.place():
        gdb.write("Active record target: backstep\n" + stub.ask("history"))
    else:
        gdb.write("No recording is currently active.\n")


def bookmark_name(argument: str) -> str:
    """gdb's bookmarks have numbers, and the stub calls its unnamed ones b1, b2 and so on."""
    return f"b{argument}" if argument.isdigit() else argument


def with_source(bookmarks: str) -> str:
    def annotate(found: re.Match[str]) -> str:
        line = gdb.find_pc_line(int(found[1], 16))
        return f"{found[0]}, {line.symtab.filename}:{line.line}" if line.symtab else found[0]

    return re.sub(r" at \d+:(0x[0-9a-f]+)\S*", annotate, bookmarks)


def bookmark(name: str) -> None:
    """Name the current position in the history.
    Usage: bookmark [NAME]"""
    gdb.write(with_source(stub.ask(f"bookmark {bookmark_name(name)}")))


def goto_bookmark(name: str) -> None:
    """Go to a bookmark.
    Usage: goto-bookmark NAME|NUMBER|begin|end"""
    record_goto(bookmark_name(name))


def info_bookmarks(_: str) -> None:
    """List the bookmarks."""
    lines = [line for line in stub.ask("history").splitlines(keepends=True) if line.startswith("bookmark ")]
    gdb.write(with_source("".join(lines)) or "No bookmarks.\n")


def delete_bookmark(name: str) -> None:
    """Delete a bookmark, or all of them.
    Usage: delete bookmark [NAME|NUMBER]"""
    stub.ask(f"delete bookmark {bookmark_name(name)}")


def define(name: str, run: Callable[[str], None], completer: int = gdb.COMPLETE_NONE, repeats: bool = False) -> None:
    def invoke(command: gdb.Command, argument: str, _: bool) -> None:
        if argument or not repeats:
            command.dont_repeat()
        try:
            run(argument.strip())
        except gdb.error as failure:
            raise gdb.GdbError(str(failure)) from None

    members: dict[str, Any] = {"__doc__": re.sub(r"\n    ", "\n", run.__doc__ or ""), "invoke": invoke}
    type("Command", (gdb.Command,), members)(name, gdb.COMMAND_RUNNING, completer)


def hook(name: str, call: str) -> None:
    with gdb.with_parameter("confirm", False):
        quietly(f"define {name}\nbackstep-hook {call}\nend")


def run_hook(name: str) -> None:
    """Used by backstep's hooks on gdb's commands."""
    HOOKS[name]()


# `record` and `record full` both run `target record-full`.
RECORD_COMMANDS = {
    "target record-full": start_recording,
    "record goto": record_goto,
    "info record": info_record,
    "bookmark": bookmark,
    "goto-bookmark": goto_bookmark,
    "info bookmarks": info_bookmarks,
    "delete bookmark": delete_bookmark,
}


def take_over_record_commands() -> None:
    """gdb cannot have a command back, so this waits for a stub: the file does no harm in a .gdbinit."""
    if RECORD_COMMANDS:
        hook("record hook-stop", "before-record-stop")
    while RECORD_COMMANDS:
        define(*RECORD_COMMANDS.popitem())


class PrintWhen(gdb.Parameter):  # type: ignore[misc]
    """Its time is on the clock of the kernel events."""

    set_doc = "Set whether each stop shows its position in backstep's history."
    show_doc = "Show whether each stop shows its position in backstep's history."


def install() -> None:
    define("when", when)
    define("last", last, gdb.COMPLETE_EXPRESSION, repeats=True)
    define("undo", undo, repeats=True)
    define("kernel-events", kernel_events)
    define("pass-hits", pass_hits)
    define("backstep-hook", run_hook)
    # These abbreviations would otherwise have become ambiguous.
    for short, command in (("la", "layout"), ("whe", "where"), ("und", "undisplay")):
        with contextlib.suppress(gdb.error):
            quietly(f"alias -a {short} = {command}")
    hook("hook-monitor", "before-monitor")
    hook("hookpost-monitor", "after-monitor")
    gdb.events.stop.connect(navigator.stopped)
    gdb.events.breakpoint_deleted.connect(forget_passes)
    gdb.events.clear_objfiles.connect(lambda _: navigator.visited.clear())  # an exec starts a new history


if __name__ != "__main__":
    stub, navigator = Stub(), Navigator()
    print_when = PrintWhen("print when", gdb.COMMAND_RUNNING, gdb.PARAM_BOOLEAN)
    HOOKS = {
        "before-monitor": navigator.before_monitor,
        "after-monitor": navigator.after_monitor,
        "before-record-stop": before_record_stop,
    }
    install()
elif "backstep" not in sys.modules:
    # Every script that gdb sources shares __main__, so this one runs as a module with names of its own.
    sys.modules["backstep"] = types.ModuleType("backstep")
    with open(__file__, encoding="utf-8") as source:
        exec(compile(source.read(), __file__, "exec"), vars(sys.modules["backstep"]))  # noqa: S102
