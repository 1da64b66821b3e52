"""Makes gdb's DAP server go backwards. gdb loads it after backstep.py.

It takes over connecting, moving and stopping, and leaves the rest to gdb. The modules that it
reaches into are internal to gdb: if one lacks something, `supportsStepBack` is never announced.
"""

from __future__ import annotations

import contextlib
import functools
import re
import sys
import threading
from collections.abc import Callable
from typing import Any

import backstep
import gdb
from gdb.dap import breakpoint as breakpoints
from gdb.dap import events, frames, scopes, startup, varref

Body = dict[str, Any]

server: Any = sys.modules["gdb.dap.server"]  # the package has a variable of that name too
in_gdb_thread = getattr(server, "send_gdb_with_response", None) or startup.send_gdb_with_response

# gdb calls these whenever the program runs. gdb 16 added the last.
FORGETTERS = [frames._clear_frame_ids, scopes.clear_scopes, varref.clear_vars]
if "gdb.dap.globalvars" in sys.modules:
    FORGETTERS.append(sys.modules["gdb.dap.globalvars"].clear)

# Each request's command, by lines and by instructions. stepBackIn and stepBackOut are backstep's own.
MOVES = {
    "continue": ("continue", "continue"),
    "next": ("next", "nexti"),
    "stepIn": ("step", "stepi"),
    "stepOut": ("finish", "finish"),
    "reverseContinue": ("reverse-continue", "reverse-continue"),
    "stepBack": ("reverse-next", "reverse-nexti"),
    "stepBackIn": ("reverse-step", "reverse-stepi"),
    "stepBackOut": ("reverse-finish", "reverse-finish"),
}
# A client knows that any other request's command runs the program.
UNANNOUNCED = (None, *MOVES["stepBackIn"], *MOVES["stepBackOut"])
# These can be interrupted and given again, with nothing lost.
CONTINUES = ("continue", "reverse-continue")
ACCESSES = {"write": gdb.WP_WRITE, "read": gdb.WP_READ, "readWrite": gdb.WP_ACCESS}
HALT_SECONDS = 30
SETTINGS = (
    "suppress-cli-notifications on", "print thread-events off", "confirm off", "style enabled off", "width 0", "unwindonsignal on",
)


def say(text: str) -> None:
    server.send_event("output", {"category": "console", "output": text + "\n"})


def announce_motion() -> None:
    """gdb 17 would hold this back until a typed command has ended, and the client could offer no Pause."""
    send = getattr(server._server, "_send_event", server.send_event)
    send("continued", {"threadId": gdb.selected_thread().global_num, "allThreadsContinued": True})


class Calls:
    """Follows gdb's calls of the program's functions, which are not moves.

    A client evaluates its watch expressions after every stop, so a call in one of them must never cause a stop.
    """

    def __init__(self) -> None:
        self.under_way: list[contextlib.ExitStack] = []
        self.unasked = False

    def notice(self, event: gdb.InferiorCallPreEvent | gdb.InferiorCallPostEvent) -> None:
        if isinstance(event, gdb.InferiorCallPostEvent):
            self.under_way.pop().close()
            return
        self.under_way.append(contextlib.ExitStack())
        if self.unasked:
            self.under_way[-1].enter_context(breakpoints.suppress_new_breakpoint_event())
            self.under_way[-1].enter_context(backstep.without_breakpoints())

    def evaluate(self, handler: Callable[..., Body], /, **arguments: Any) -> Body:
        self.unasked = arguments.get("context") != "repl"
        try:
            return handler(**arguments)
        finally:
            self.unasked = False


class Session:
    """Whether the program runs, and why it stops. Only gdb's thread touches it, but for `halted`."""

    def __init__(self) -> None:
        self.configuration: Body | None = None
        self.configured = False
        self.started = False
        self.running = False
        # The command that is under way, unless the user typed it.
        self.command: str | None = None
        self.entry: gdb.Breakpoint | None = None
        self.pausing = False
        # A halt is a stop that the client does not hear of. `interrupted` is the command to give again.
        self.halting = False
        self.halted = threading.Event()
        self.interrupted: str | None = None
        self.threads: list[Body] = []

    def set_running(self, running: bool) -> None:
        self.running = events.inferior_running = running

    def connect(self, **configuration: Any) -> None:
        """Serves launch and attach, whose arguments backstep has replaced by dap.connection."""
        for setting in SETTINGS:
            backstep.quietly("set " + setting)
        if configuration["sysroot"]:
            gdb.execute("set sysroot " + configuration["sysroot"])
        for command in configuration["initCommands"] or ():
            gdb.execute(command)
        if configuration["program"]:
            gdb.execute("file " + re.sub(r"""[\s\\'"]""", r"\\\g<0>", configuration["program"]))
        gdb.execute("target " + configuration["target"])
        self.configuration = configuration
        self.set_running(False)
        inferior = gdb.selected_inferior()
        server.send_event("process", {
            "name": inferior.progspace.filename or "", "systemProcessId": inferior.pid,
            "isLocalProcess": configuration["local"], "startMethod": configuration["startMethod"],
        })
        self.start()

    def configuration_done(self, **_: Any) -> None:
        self.configured = True
        self.start()

    def start(self) -> None:
        """Clients differ in whether they send the configuration or the breakpoints first."""
        if self.started or not self.configured or self.configuration is None:
            return
        self.started = True
        if self.configuration["stopAtMain"]:
            self.entry = gdb.Breakpoint(gdb.selected_inferior().main_name or "main", temporary=True, internal=True)
        if self.configuration["stopOnEntry"]:
            self.announce({"reason": "entry" if self.configuration["startMethod"] == "launch" else "attach"})
        else:
            self.resume("continue")

    def move(self, commands: tuple[str, str], **arguments: Any) -> Body:
        if self.running:
            raise gdb.GdbError("notStopped")
        if arguments.get("threadId"):
            backstep.quietly(f"thread {int(arguments['threadId'])}")
        gdb.newest_frame().select()
        alone = bool(arguments.get("singleThread"))
        gdb.execute("set scheduler-locking " + ("on" if alone else "off"))
        self.resume(commands[arguments.get("granularity") == "instruction"])
        return {"allThreadsContinued": not alone}

    def resume(self, command: str) -> None:
        self.list_threads()
        self.command = command
        try:
            gdb.execute(command + " &")
        except gdb.error:
            self.command = None
            self.set_running(False)
            raise

    def list_threads(self, **_: Any) -> Body:
        """An all-stop stub cannot be asked while the program runs, and a client needs a thread to pause."""
        if not self.running:
            self.threads = [
                {"id": thread.global_num, "name": f"{thread.name or 'thread'} ({thread.ptid[1]})"}
                for thread in sorted(gdb.selected_inferior().threads(), key=lambda thread: thread.num)
            ]
        return {"threads": self.threads}

    def pause(self, **_: Any) -> None:
        if self.running:
            self.pausing = True
            gdb.execute("interrupt")

    def halt(self) -> bool:
        """Returns whether there is a stop to wait for."""
        if self.running:
            self.halting = True
            self.halted.clear()
            gdb.execute("interrupt")
        return self.running

    def carry_on(self) -> None:
        command, self.interrupted = self.interrupted, None
        if command and gdb.selected_inferior().pid:
            try:
                self.resume(command)
            except gdb.error as failure:
                say(str(failure))
                self.announce({"reason": "pause"})

    def resumed(self, _: gdb.ContinueEvent) -> None:
        if calls.under_way:
            return
        if not self.running and self.command in UNANNOUNCED and self.started:
            announce_motion()
        self.set_running(True)

    def stopped(self, event: gdb.StopEvent) -> None:
        self.set_running(False)
        details = getattr(event, "details", {})  # since gdb 15
        if "finish-value" in details:
            scopes.set_finish_value(details["finish-value"])
        if self.halting and not self.pausing and is_interrupt(event) and self.command in CONTINUES:
            self.interrupted = self.command
        elif self.started and not backstep.navigator.busy and not calls.unasked:
            self.announce(self.explain(event, details))
        self.command, self.pausing, self.halting = None, False, False
        self.halted.set()

    def explain(self, event: gdb.StopEvent, details: Body) -> Body:
        if isinstance(event, gdb.BreakpointEvent):
            points = [point for point in event.breakpoints if point is not self.entry and point.is_valid()]
            if not points:
                return {"reason": "entry" if self.entry in event.breakpoints else "breakpoint"}
            reason = "data breakpoint" if points[0].type in backstep.WATCHPOINTS else "breakpoint"
            return {"reason": reason, "hitBreakpointIds": [point.number for point in points]}
        if is_interrupt(event) and (self.pausing or self.halting):
            return {"reason": "pause"}
        if isinstance(event, gdb.SignalEvent):
            return {"reason": "signal", "description": f"Paused on {event.stop_signal}", "text": event.stop_signal}
        # gdb gives no reason at an end of the history, and gdb 14 none at all.
        unexplained = "reason" not in details if hasattr(event, "details") else self.command in CONTINUES
        if unexplained and (place := backstep.stub.place()):
            if self.command.startswith("reverse") if self.command else is_beginning(place):
                return {"reason": "entry", "description": "Paused at the beginning of the history"}
            return {"reason": "pause", "description": "Paused at the end of the history"}
        return {"reason": "step"}

    def announce(self, body: Body) -> None:
        server.send_event("stopped", {"threadId": gdb.selected_thread().global_num, "allThreadsStopped": True, **body})

    def jumped(self) -> None:
        """Follows `record goto` and the like, which move the program without running it."""
        for forget in FORGETTERS:
            forget(None)
        self.set_running(False)
        if self.started:
            announce_motion()  # or VS Code would keep the last stop's reason
            self.announce({"reason": "goto"})

    def exited(self, event: gdb.ExitedEvent) -> None:
        if any(inferior.pid and inferior is not event.inferior for inferior in gdb.inferiors()):
            return
        self.set_running(False)
        self.command, self.interrupted = None, None
        self.halted.set()
        signal = gdb.convenience_variable("_exitsignal")
        if hasattr(event, "exit_code") or signal is not None:
            server.send_event("exited", {"exitCode": event.exit_code if signal is None else 128 + int(signal)})
        server.send_event("terminated")

    def end(self, **arguments: Any) -> None:
        inferior = gdb.selected_inferior()
        if inferior.pid:
            terminate = arguments.get("terminateDebuggee")
            if terminate is None:
                terminate = self.configuration is not None and self.configuration["startMethod"] == "launch"
            backstep.quietly("kill" if terminate else "detach")


def is_beginning(place: backstep.Place) -> bool:
    if place.position.startswith("~"):  # a PT history counts back from the present
        words = backstep.stub.ask("history").split()
        return words[1] == words[3]
    return backstep.stub.ask("history").split()[:2] == ["begin", place.position]


def is_interrupt(event: gdb.StopEvent) -> bool:
    return isinstance(event, gdb.SignalEvent) and event.stop_signal == "SIGINT"


def value_of(reference: Any) -> gdb.Value | None:
    """A scope has none. gdb 17 renamed the attribute."""
    return getattr(reference, "_value", getattr(reference, "value", None))


def pin_argument(arguments: Body) -> str | None:
    """Returns backstep.pin's expression for what a dataBreakpointInfo request names."""
    name = arguments["name"]
    if arguments.get("asAddress"):
        block = gdb.lookup_type("char").array(max(int(arguments.get("bytes") or 1), 1) - 1)
        return backstep.pin(gdb.Value(int(name, 0)).cast(block.pointer()).dereference())
    if not arguments.get("variablesReference"):
        if arguments.get("frameId") is not None:
            frames.select_frame(arguments["frameId"])
        return backstep.pin_expression(name)
    container = varref.find_variable(arguments["variablesReference"])
    parent = value_of(container)
    if parent is not None and backstep.is_bit_field(parent, name):
        return backstep.pin(parent, name)
    return backstep.pin(value_of(container.find_child_by_name(name)))


def data_breakpoint_info(**arguments: Any) -> Body:
    try:
        watched = pin_argument(arguments)
    except gdb.error as failure:
        return {"dataId": None, "description": str(failure)}
    if watched is None:
        return {"dataId": None, "description": f"{arguments['name']} is not in memory"}
    return {"dataId": watched, "description": arguments["name"], "accessTypes": list(ACCESSES), "canPersist": False}


watchpoints: list[gdb.Breakpoint] = []


def add_watchpoint(wanted: Body) -> Body:
    point = None
    try:
        point = gdb.Breakpoint(wanted["dataId"], gdb.BP_WATCHPOINT, ACCESSES[wanted.get("accessType") or "write"])
        point.condition = wanted.get("condition") or None
        point.ignore_count = int(gdb.parse_and_eval(wanted.get("hitCondition") or "0"))
    except (gdb.error, KeyError) as failure:
        if point is not None:
            point.delete()
        return {"verified": False, "message": str(failure)}
    watchpoints.append(point)
    return {"verified": True, "id": point.number}


def set_data_breakpoints(**arguments: Any) -> Body:
    with breakpoints.suppress_new_breakpoint_event():
        while watchpoints:
            if (point := watchpoints.pop()).is_valid():
                point.delete()
        return {"breakpoints": [add_watchpoint(wanted) for wanted in arguments.get("breakpoints") or ()]}


def previous_change(**arguments: Any) -> None:
    """backstep's own request, for `last`. It takes dataBreakpointInfo's arguments, and answers before it moves."""
    watched = pin_argument(arguments)
    if watched is None:
        raise gdb.GdbError(f"{arguments['name']} is not in memory")

    def search() -> None:
        try:
            backstep.go_to_change(backstep.Search(arguments["name"], watched))
        except (gdb.error, gdb.GdbError) as failure:
            say(str(failure))

    gdb.post_event(search)


def serve(name: str, handler: Callable[..., Body | None], stopped: bool = True) -> None:
    """Makes a function serve a request on gdb's thread, in place of gdb's own."""

    def call(**arguments: Any) -> Body | None:
        return handler(**arguments)

    call.__annotations__ = {}  # gdb would check them, and knows few types
    server._commands.pop(name, None)
    server.request(name, expect_stopped=stopped)(call)


def halt_for(name: str) -> None:
    """An all-stop stub takes no packet while the program runs, so it is stopped for the time of the request."""
    handler = server._commands[name]

    def call(**arguments: Any) -> Any:
        if in_gdb_thread(session.halt) and not session.halted.wait(HALT_SECONDS):
            raise TimeoutError(f"the program has not stopped within {HALT_SECONDS} s")
        try:
            return handler(**arguments)
        finally:
            in_gdb_thread(session.carry_on)

    server._commands[name] = call


def without_lines(list_scopes: Callable[..., Body], /, **arguments: Any) -> Body:
    """gdb gives a scope the current line. VS Code would take it for a new scope, and fold it, after each step."""
    body = list_scopes(**arguments)
    for scope in body["scopes"]:
        scope.pop("line", None)
    return body


def disconnect(**arguments: Any) -> None:
    in_gdb_thread(lambda: session.end(**arguments))
    server._server.shutdown()


def install() -> None:
    for registry, theirs, ours in (
        (gdb.events.stop, events._on_stop, session.stopped),
        (gdb.events.cont, events._cont, session.resumed),
        (gdb.events.exited, events._on_exit, session.exited),
        (gdb.events.inferior_call, events._on_inferior_call, calls.notice),
    ):
        registry.disconnect(theirs)
        registry.connect(ours)
    gdb.events.new_thread.connect(lambda _: session.set_running(session.running))  # gdb takes it for a sign of running
    backstep.navigator.listeners.append(session.jumped)
    for name, commands in MOVES.items():
        serve(name, functools.partial(session.move, commands))
    serve("launch", session.connect)
    serve("attach", session.connect)
    serve("configurationDone", session.configuration_done, stopped=False)
    serve("threads", session.list_threads, stopped=False)
    serve("pause", session.pause, stopped=False)
    serve("terminate", lambda **_: session.end(terminateDebuggee=True))
    serve("dataBreakpointInfo", data_breakpoint_info)
    serve("setDataBreakpoints", set_data_breakpoints)
    serve("previousChange", previous_change)
    server._commands["disconnect"] = disconnect
    for name, wrapper in (("scopes", without_lines), ("evaluate", calls.evaluate)):
        server._commands[name] = functools.partial(wrapper, server._commands[name])
    for name in list(server._commands):
        if re.fullmatch(r"set\w*Breakpoints|disconnect|terminate", name):
            halt_for(name)
    server._capabilities.update(supportsStepBack=True, supportsDataBreakpoints=True, supportsDataBreakpointBytes=True)


calls, session = Calls(), Session()
install()
