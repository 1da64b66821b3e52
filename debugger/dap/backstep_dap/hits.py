"""Hit counts, written as in VS Code: `3`, `>= 3`, `% 3`."""

from __future__ import annotations

import bisect
import operator
import re
from collections.abc import Callable

import gdb

from . import history

RULES: dict[str, Callable[[int, int], bool]] = {
    "": operator.eq, "=": operator.eq, "==": operator.eq, "===": operator.eq, "!=": operator.ne,
    ">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le, "%": lambda hit, number: hit % number == 0,
}


class HitCount:
    """Forwards, a hit keeps its number however often it is passed. Backwards, hits are counted from where that began."""

    def __init__(self, text: str) -> None:
        found = re.fullmatch(r"\s*([=!<>%]*)\s*([0-9]+)\s*", text)
        if not found or found[1] not in RULES or (found[1] == "%" and int(found[2]) == 0):
            raise gdb.GdbError(f"The hit count must be like 3 (that hit), >= 3 (from that hit on) or % 3 (every third), not {text}.")
        self.rule, self.number = RULES[found[1]], int(found[2])
        self.passed: list[tuple[int, ...]] = []
        # These have no position, or one of a history that has gone.
        self.earlier = 0
        self.backwards = 0

    def count(self, backwards: bool) -> bool:
        """Returns whether the hit where the program stands is wanted."""
        if backwards:
            self.backwards += 1
            return self.rule(self.backwards, self.number)
        place = history.full_place()
        if not place:
            self.forget_positions()
            self.earlier += 1
            return self.rule(self.earlier, self.number)
        position = history.order(place.position)
        index = bisect.bisect_left(self.passed, position)
        if self.passed[index:index + 1] != [position]:
            self.passed.insert(index, position)
        return self.rule(self.earlier + index + 1, self.number)

    def forget_positions(self) -> None:
        self.earlier += len(self.passed)
        self.passed.clear()
