"""What a session has learnt of its history: where main begins, and where the program crashes."""

from __future__ import annotations

import backstep
import gdb

from . import history, stops
from .protocol import Body, say


class Landmarks:
    """Each method that moves the program returns the stop to report."""

    def __init__(self) -> None:
        self.main: history.Main | None = None
        self.main_position: str | None = None
        self.crash: history.Crash | None = None
        # The two above are those of this part. The others' are kept by their numbers.
        self.part: int | None = None
        self.left: dict[int, tuple[str | None, history.Crash | None]] = {}

    def follow_part(self) -> None:
        place = backstep.stub.place()
        if place and self.part is not None and place.part != self.part:
            self.left[self.part] = (self.main_position, self.crash)
            self.main_position, crash = self.left.pop(place.part, (None, None))
            self.crash = crash or history.recorded_crash()
        self.part = place.part if place else None

    def look_for_main(self, stop: bool) -> None:
        self.main = history.find_main(stop)

    def note_main(self) -> None:
        """A breakpoint can be deleted only at a stop."""
        if self.main and self.main.reached:
            self.main_position = self.main.position
            self.main.delete()
            self.main = None

    def note_stop(self, event: gdb.StopEvent, local: bool) -> None:
        """Notes a signal that is about to end a live program, or that the program has got past one."""
        signalled = isinstance(event, gdb.SignalEvent)
        place = backstep.stub.place() if signalled or self.crash else None
        if not place or history.in_past():
            return
        if signalled and history.is_fatal(event.stop_signal, local):
            self.crash = history.Crash(place.position, event.stop_signal)
        elif self.crash and place.position != self.crash.position:
            self.crash = None

    def forget(self, _: gdb.ClearObjFilesEvent) -> None:
        self.main_position, self.crash = None, None

    def browse(self) -> Body:
        """Opens a recording at its crash, or else in main, or else where it begins."""
        if "the program started\n" in history.describe_recording():
            self.look_for_main(stop=True)
        if self.main and not history.run_to([self.main], "continue"):
            backstep.navigator.move("goto begin")
        if self.main:
            self.main.wanted = False
        if not self.crash:
            return stops.ENTRY
        say(f"Going to where the program gets {self.crash.signal}.")
        return self.go_to("end")

    def go_to(self, goal: str) -> Body:
        return self.move("goto " + goal)

    def move(self, command: str) -> Body:
        backstep.navigator.move(command)
        self.follow_part()
        place = backstep.stub.place()
        if self.crash and place and place.position == self.crash.position:
            return stops.by_signal(self.crash.signal)
        return stops.JUMP

    def go_to_last_line(self) -> Body:
        return stops.LAST_LINE if history.go_to_last_line() else stops.END
