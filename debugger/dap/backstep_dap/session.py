"""Connecting, moving and stopping."""

from __future__ import annotations

import functools
import re
import signal
import threading
from collections.abc import Callable
from typing import Any

import backstep
import gdb
from gdb.dap import events, scopes
from gdb.dap.breakpoint import suppress_new_breakpoint_event

from . import history, stack, stops
from .calls import calls
from .landmarks import Landmarks
from .protocol import (
    Body,
    announce_motion,
    in_gdb_thread,
    say,
    serve,
    server,
    warn,
    wrap,
)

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
HALT_SECONDS = 30
CALL_SECONDS = 5
SETTINGS = (
    "suppress-cli-notifications on", "print thread-events off", "confirm off", "style enabled off", "width 0", "unwindonsignal on",
)
NO_LINES = "The program has no debug information, so breakpoints on its lines cannot be set. Build it with -g."


class Session:
    """Whether the program runs, and why it stops. Only gdb's thread changes it."""

    def __init__(self) -> None:
        self.configuration: Body = {}
        self.configured = False
        self.started = False
        self.lacks_lines = False
        self.landmarks = Landmarks()
        self.running = False
        # The command that is under way, unless the user typed it.
        self.command: str | None = None
        # While it travels, stops and jumps are only parts of one move.
        self.travelling = False
        self.pausing = False
        # A halt is a stop that the client does not hear of. `interrupted` is the command to give again.
        self.halting = False
        self.halted = threading.Event()
        self.interrupted: str | None = None
        self.last_stop: Body = {}
        self.killing = False
        self.threads: list[Body] = []

    def set_running(self, running: bool) -> None:
        self.running = events.inferior_running = running

    def connect(self, **configuration: Any) -> None:
        """Serves launch and attach, whose arguments backstep has replaced by dap.connection."""
        for setting in SETTINGS:
            backstep.quietly("set " + setting)
        if configuration["sysroot"]:
            gdb.execute("set sysroot " + configuration["sysroot"])
        if configuration["noDebug"]:
            backstep.quietly("handle all nostop noprint pass")
        for command in configuration["initCommands"] or ():
            gdb.execute(command)
        if configuration["program"]:
            gdb.execute("file " + re.sub(r"""[\s\\'"]""", r"\\\g<0>", configuration["program"]))
        gdb.execute("target " + configuration["target"])
        self.configuration = configuration
        self.set_running(False)
        self.lacks_lines = not configuration["noDebug"] and history.main_line() is None
        self.landmarks.crash = history.recorded_crash()
        self.landmarks.follow_part()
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
        if self.started or not self.configured or not self.configuration:
            return
        self.started = True
        pause_on_cancel()
        launched = self.configuration["startMethod"] == "launch"
        if self.lacks_lines:
            tell = warn if launched and any(point.pending for point in gdb.breakpoints()) else say
            tell(NO_LINES)
        if self.configuration["browse"]:
            self.travel(self.landmarks.browse)
            return
        if self.configuration["stopAtMain"] or (launched and not self.configuration["noDebug"]):
            self.landmarks.look_for_main(stop=self.configuration["stopAtMain"])
        if self.configuration["stopOnEntry"]:
            self.announce(stops.ENTRY if launched else {"reason": "attach"})
        else:
            self.resume("continue")

    def move(self, commands: tuple[str, str], **arguments: Any) -> Body:
        command = commands[arguments.get("granularity") == "instruction"]
        alone = bool(arguments.get("singleThread"))
        if self.running and self.command in stops.CONTINUES and self.command != command:
            raise gdb.GdbError("notStopped")
        if not self.running:  # or else it is the second click of two, and the first one's stop answers both
            self.select_thread(arguments.get("threadId"))
            gdb.execute("set scheduler-locking " + ("on" if alone else "off"))
            self.leave(command)
        return {"allThreadsContinued": not alone}

    def select_thread(self, number: int | None) -> None:
        if number:
            backstep.quietly(f"thread {int(number)}")
        gdb.newest_frame().select()

    def leave(self, command: str) -> None:
        crash = self.landmarks.crash
        if crash and self.last_stop != stops.before_death(crash.signal) and not command.startswith("reverse") and not history.in_past():
            warn(f"{crash.signal} is about to end the program, and its history with it. Go back from here, or continue again to let it end.")
            self.travel(lambda: stops.before_death(crash.signal))
            return
        if command == "continue" and self.last_stop is stops.LAST_LINE:
            self.travelling = True
            try:
                backstep.navigator.move("goto end")
            finally:
                self.travelling = False
        self.resume(command)

    def resume(self, command: str) -> None:
        self.list_threads()
        if self.configuration["noDebug"]:
            with suppress_new_breakpoint_event():
                for point in gdb.breakpoints():
                    point.enabled = False
        self.command = command
        try:
            gdb.execute(command + " &")
        except gdb.error:
            self.command = None
            self.set_running(False)
            raise

    def resume_later(self, command: str) -> None:
        """gdb cannot be resumed while it reports a stop."""
        def resume() -> None:
            if self.halting or self.pausing:
                self.interrupted = None if self.pausing else command
                self.arrive(stops.PAUSE if self.pausing else None)
            else:
                self.resume(command)

        gdb.post_event(resume)

    def travel(self, move: Callable[[], Body | None]) -> None:
        """Makes a move of several parts, once the request has been answered. The client hears of one stop, whatever happens."""
        def run() -> None:
            stop = None
            try:
                stop = move()
            except (gdb.error, gdb.GdbError) as failure:
                warn(str(failure))
            finally:
                self.travelling = False
                stack.forget()
                if gdb.selected_thread():
                    self.arrive(stop or stops.JUMP)

        if not self.running:
            self.list_threads()
            announce_motion()
        self.set_running(True)
        self.travelling = True
        gdb.post_event(run)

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
            interrupt()
        elif calls.under_way:
            gdb.execute("interrupt")

    def halt(self) -> bool:
        """Returns whether there is a stop to wait for."""
        if self.running:
            self.halting = True
            self.halted.clear()
            interrupt()
        return self.running

    def carry_on(self) -> None:
        command, self.interrupted = self.interrupted, None
        if command and gdb.selected_inferior().pid:
            try:
                self.resume(command)
            except gdb.error as failure:
                say(str(failure))
                self.announce(stops.PAUSE)

    def resumed(self, _: gdb.ContinueEvent) -> None:
        if calls.under_way:
            return
        stack.forget()
        if not self.running and self.command in UNANNOUNCED and self.started:
            announce_motion()
        self.set_running(True)

    def stopped(self, event: gdb.StopEvent) -> None:
        if calls.unseen or self.travelling or backstep.navigator.busy:
            return
        if calls.under_way:  # a typed call has met a breakpoint
            stack.forget()
        details = getattr(event, "details", {})  # since gdb 15
        if "finish-value" in details:
            scopes.set_finish_value(details["finish-value"])
        if not self.started:
            self.arrive(None)
        elif (stops.is_interrupt(event) or calls.interrupt_taken) and (self.pausing or self.halting):
            resumable = self.command in stops.CONTINUES or self.configuration["noDebug"]
            self.interrupted = None if self.pausing or not resumable else plain(self.command)
            self.arrive(None if self.interrupted else stops.PAUSE)
        elif isinstance(event, gdb.SignalEvent) and self.configuration["noDebug"]:
            self.resume_later("signal " + event.stop_signal)
        else:
            self.report(event)

    def report(self, event: gdb.StopEvent) -> None:
        stop = stops.explain(event, self.command)
        ends = stop is stops.END and self.command == "continue"
        if ends and self.last_stop is stops.LAST_LINE:
            self.last_stop = stops.END
            self.resume_later("continue")
        elif ends and history.has_left_main():
            self.travel(self.landmarks.go_to_last_line)
        else:
            self.landmarks.note_stop(event, self.configuration["local"])
            self.arrive(stop)

    def arrive(self, stop: Body | None) -> None:
        """Ends a move. The client hears of it unless stop is None."""
        self.set_running(False)
        self.landmarks.note_main()
        self.landmarks.follow_part()
        if stop:
            self.announce(stop)
        self.command, self.pausing, self.halting = None, False, False
        history.interruption.clear()
        calls.interrupt_sent = calls.interrupt_taken = False
        self.halted.set()

    def announce(self, stop: Body) -> None:
        self.last_stop = stop
        server.send_event("stopped", {"threadId": gdb.selected_thread().global_num, "allThreadsStopped": True, **stop})

    def jumped(self) -> None:
        """Follows `record goto` and the like, which move the program without running it."""
        stack.forget()
        if self.travelling:
            return
        if self.started:
            announce_motion()  # or VS Code would keep the last stop's reason
        self.arrive(stops.JUMP if self.started else None)

    def exited(self, event: gdb.ExitedEvent) -> None:
        if any(inferior.pid and inferior is not event.inferior for inferior in gdb.inferiors()):
            return
        stack.forget()
        self.set_running(False)
        self.command, self.interrupted = None, None
        self.halted.set()
        number = signal.SIGKILL if self.killing else gdb.convenience_variable("_exitsignal")
        if hasattr(event, "exit_code") or number is not None:
            server.send_event("exited", {"exitCode": event.exit_code if hasattr(event, "exit_code") else 128 + int(number)})
        server.send_event("terminated")

    def end(self, **arguments: Any) -> None:
        if gdb.selected_inferior().pid:
            terminate = arguments.get("terminateDebuggee")
            self.killing = self.configuration.get("startMethod") == "launch" if terminate is None else terminate
            backstep.quietly("kill" if self.killing else "detach")


def plain(command: str | None) -> str | None:
    """A signal that has been passed on must not be passed on again."""
    return "continue" if command and command.startswith("signal") else command


def interrupt() -> None:
    history.interruption.set()
    deliver_interrupt()


def deliver_interrupt() -> None:
    """A function that a condition calls is left to finish, unless it hangs. Between the parts of a move nothing runs."""
    if not history.interruption.is_set():
        return
    thread = gdb.selected_thread()
    if calls.under_way:
        call = calls.under_way[-1]
        patience = threading.Timer(CALL_SECONDS, gdb.post_event, [lambda: call in calls.under_way and gdb.execute("interrupt")])
        with gdb.blocked_signals():
            patience.start()
        call.callback(patience.cancel)
        call.callback(gdb.post_event, deliver_interrupt)
    elif not thread or not thread.is_stopped():
        calls.interrupt_sent = True
        gdb.execute("interrupt")


def while_halted(handler: Callable[..., Body | None], /, **arguments: Any) -> Body | None:
    if in_gdb_thread(session.halt) and not session.halted.wait(HALT_SECONDS):
        raise TimeoutError(f"the program has not stopped within {HALT_SECONDS} s")
    try:
        return handler(**arguments)
    finally:
        in_gdb_thread(session.carry_on)


def halt_for(pattern: str) -> None:
    """An all-stop stub takes no packet while the program runs, so it is stopped for the time of these requests."""
    for name in list(server._commands):
        if re.fullmatch(pattern, name):
            wrap(name, while_halted)


def pause_on_cancel() -> None:
    """A request that runs the program, such as a typed `continue`, is cancelled by a pause. gdb 15's own way does not wake it."""
    canceller = getattr(server._server, "canceller", None)  # since gdb 15
    if not canceller:
        return
    cancel = canceller.cancel

    def cancel_or_pause(request: int) -> None:
        if request == canceller.in_flight_gdb_thread and history.search_under_way.is_set():
            history.interruption.set()
        elif request == canceller.in_flight_gdb_thread and (session.running or calls.under_way):
            gdb.post_event(session.pause)
        else:
            cancel(request)

    canceller.cancel = cancel_or_pause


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
    gdb.events.clear_objfiles.connect(session.landmarks.forget)  # an exec starts a new history
    backstep.navigator.listeners.append(session.jumped)
    for name, commands in MOVES.items():
        serve(name, functools.partial(session.move, commands), stopped=False)
    serve("launch", session.connect)
    serve("attach", session.connect)
    serve("configurationDone", session.configuration_done, stopped=False)
    serve("threads", session.list_threads, stopped=False)
    serve("pause", session.pause, stopped=False)
    serve("terminate", lambda **_: session.end(terminateDebuggee=True))
    server._commands["disconnect"] = disconnect


session = Session()
