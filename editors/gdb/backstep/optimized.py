"""Finds the previous change of a value that has no one address: a register, or an optimized function's variable."""

from __future__ import annotations

import re

import gdb

from .connection import quietly
from .expressions import STRING, pin, shown
from .walks import FrameWalk, ThreadWalk

NAME = re.compile(rf"{STRING}|(?<![\w.$:'])(?<!->)[A-Za-z_]\w*(?![\w:'])")
REGISTER = re.compile(r"\$[a-z]\w*")
# A variable that `info address` describes so may have no value, or only part of one.
UNSURE = re.compile(r"entry_value|parameter_ref|implicit_pointer|empty|DW_OP_(bit_)?piece")
OPTIMIZED_OUT = "<optimized out>"
SCALARS = (gdb.TYPE_CODE_INT, gdb.TYPE_CODE_PTR, gdb.TYPE_CODE_ENUM, gdb.TYPE_CODE_BOOL, gdb.TYPE_CODE_CHAR)


def locals_in(expression: str) -> dict[str, gdb.Symbol]:
    """Returns the selected frame's variables that an expression names."""
    names = (name for name in NAME.findall(expression) if not name.startswith('"'))
    symbols = ((name, gdb.lookup_symbol(name)[0]) for name in names)
    return {name: symbol for name, symbol in symbols if symbol and symbol.needs_frame}


def substituted(expression: str, replacements: dict[str, str]) -> str:
    return NAME.sub(lambda name: replacements.get(name[0], name[0]), expression)


def moves(name: str) -> bool:
    """Tells whether a local variable is anywhere but at one address for all its life."""
    return gdb.parse_and_eval(name).address is None or "multi-location" in quietly(f"info address {name}")


def kept_ranges(name: str) -> list[range] | None:
    """Returns the code in which a local variable is sure to have a value, or None for all of it."""
    _, *pieces = re.split(r"Range (0x[0-9a-f]+)-(0x[0-9a-f]+):", quietly(f"info address {name}"))
    places = zip(pieces[::3], pieces[1::3], pieces[2::3])
    return [range(int(low, 16), int(high, 16)) for low, high, how in places if not UNSURE.search(how)] if pieces else None


def names_register(expression: str) -> bool:
    registers = {register.name for register in gdb.selected_frame().architecture().registers()} | {"pc", "sp", "fp"}
    return any(name[1:] in registers for name in REGISTER.findall(expression))


def needs_steps(expression: str, has_address: bool) -> bool:
    """Tells whether a watchpoint could miss a change of the value."""
    if has_address:  # it may be only a slot that a register has been saved in
        part = re.fullmatch(r"(\w+)(?:\.\w+)*", expression)
        return bool(part and locals_in(part[1]) and moves(part[1]) and not is_reference(part[1]))
    return names_register(expression) or any(moves(name) for name in locals_in(expression))


def is_reference(name: str) -> bool:
    return gdb.parse_and_eval(name).type.strip_typedefs().code in (gdb.TYPE_CODE_REF, gdb.TYPE_CODE_RVALUE_REF)


def with_pinned_locals(expression: str) -> str:
    """Returns an expression that a watchpoint can follow out of its scope."""
    return substituted(expression, {name: f"({pin(gdb.parse_and_eval(name))})" for name in locals_in(expression)})


def compared(expression: str) -> tuple[str, int | None]:
    """Returns a value as text, and as a number if it is one. A pointer's text would show what it points to."""
    try:
        value = gdb.parse_and_eval(expression)
        if value.type.strip_typedefs().code in SCALARS and not value.is_optimized_out:
            return str(int(value)), int(value)
    except gdb.error:
        pass
    return shown(expression), None


def loads(register: str) -> bool:
    """Tells whether the next x86 instruction gives one of the general registers a value, be that the same."""
    frame = gdb.newest_frame()
    family = re.fullmatch(r"\$(?:[re]([abcd]x|[sd]i|bp)|(r\d+)d?)", register)
    if not family or not frame.architecture().name().startswith("i386"):
        return False
    with gdb.with_parameter("disassembly-flavor", "att"):
        text = frame.architecture().disassemble(frame.pc())[0]["asm"].partition("#")[0].strip()
    names = f"[re]{family[1]}" if family[1] else f"{family[2]}d?"
    return bool(re.fullmatch(rf"(mov|lea|pop|xor)\w* +(.*,)?%{names}", text))


def follow_register(name: str, expression: str) -> str:
    """Goes back in the selected thread, and returns what it has found."""
    walk, after, text = ThreadWalk(), compared(expression), shown(expression)
    while True:
        walk.step()
        if compared(expression) != after:
            return f"{name} is about to change from {shown(expression)} to {text}."
        if loads(expression):
            return f"{name} is about to be set to {text}, which it happens to hold."


class FrameValue:
    """An expression in one frame. Its names mean the same variables wherever in the function that is."""

    def __init__(self, expression: str, frame: gdb.Frame) -> None:
        self.expression, self.frame = expression, frame
        self.symbols = locals_in(expression)
        self.ranges = {name: kept_ranges(name) for name in self.symbols}
        self.bound = substituted(expression, {name: f"$_backstep_local_{name}" for name in self.symbols})

    def bind(self) -> bool:
        """Returns False if the compiler has not kept one of the variables here."""
        self.frame.select()
        for name, symbol in self.symbols.items():
            try:
                value = symbol.value(self.frame)
                if value.is_optimized_out and value.type.strip_typedefs().code != gdb.TYPE_CODE_STRUCT:
                    return False
                gdb.set_convenience_variable(f"_backstep_local_{name}", value)
            except gdb.error:
                return False
        return True

    def text(self) -> str:
        return shown(self.bound) if self.bind() else OPTIMIZED_OUT

    def key(self) -> tuple[str, int | None]:
        return compared(self.bound) if self.bind() else (OPTIMIZED_OUT, None)

    def differs_from(self, number: int, address: int) -> str | None:
        """Returns a condition for a breakpoint, or None where the names mean something else or have no value."""
        block = gdb.block_for_pc(address)
        for name, symbol in self.symbols.items():
            there = block and gdb.lookup_symbol(name, block)[0]
            if not there or (there.line, there.symtab.filename) != (symbol.line, symbol.symtab.filename):
                return None
            ranges = self.ranges[name]
            if ranges is not None and not any(address in kept for kept in ranges):
                return None
        return f"(unsigned long long) ({self.expression}) != {number % 2**64:#x}"


def follow_in_frame(name: str, expression: str) -> str:
    """Goes back in the selected frame, and returns what it has found."""
    walk = FrameWalk()
    value = FrameValue(expression, walk.frame)
    after, text = value.key(), value.text()
    number = after[1] if walk.frame.language() in ("c", "c++") else None
    while not (walk.runs() and value.key() != after):
        if walk.at_entry():
            function = walk.frame.name()
            walk.step()
            if text == OPTIMIZED_OUT:
                return f"{name} is optimized out all the way back to this call of {function}."
            return f"{name} has been {text} since this call of {function}."
        if number is not None and walk.runs() and walk.worth_running():
            walk.run_until(lambda address: value.differs_from(number, address), lambda: value.key() != after)
        else:
            walk.step_over()
    before = value.text()
    if before == OPTIMIZED_OUT:
        return f"{name} is about to become {text}. Until then it is optimized out."
    if text == OPTIMIZED_OUT:
        return f"{name} is {before} here, and is about to be optimized out."
    return f"{name} is about to change from {before} to {text}."
