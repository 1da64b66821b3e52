"""Evaluates expressions, and names their memory so that it can be found from any frame."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterator
from typing import Any

import gdb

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

    if gdb.current_language() in ("c", "asm"):  # as in the C library, where a printer could not look up its types
        with gdb.with_parameter("language", "c++"):
            return map_element(container, key)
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


def shown(expression: str) -> str:
    try:
        return str(gdb.parse_and_eval(expression))
    except gdb.error as failure:
        return f"<error: {failure}>"
