"""Values as a client sees them. Children are read only when asked for: a container that is yet to be constructed may have billions."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any

import backstep
import gdb
import gdb.printing
from gdb.dap import varref

from . import history, stack
from .calls import calls
from .protocol import Body, in_gdb_thread, serve, server, wrap

Child = tuple[str, Any]  # a gdb.Value, or the gdb.error that reading it gave

# What a client gets at once, unless it asks for a range. The rest are the children of one more variable.
MOST_CHILDREN = 1000
# How much of a value its one line shows. A larger struct or array is not read for it.
BRIEFLY = {"max_elements": 12, "max_depth": 2, "max_characters": 200}
LARGEST_SHOWN = 4096
ASSIGNMENT = re.compile(r"(?<![=!<>])=(?!=)|<<=|>>=|\+\+|--")
AGGREGATES = (gdb.TYPE_CODE_STRUCT, gdb.TYPE_CODE_UNION, gdb.TYPE_CODE_ARRAY)


class Container:
    """What a variablesReference stands for."""

    def __init__(self) -> None:
        self.listed: dict[str, gdb.Value] = {}
        # The struct or the like that the children are members of.
        self.value: gdb.Value | None = None

    def children(self, start: int) -> Iterator[Child]:
        raise NotImplementedError

    def find(self, name: str) -> gdb.Value:
        if name not in self.listed:
            self.describe_children(0, 0)
        if name not in self.listed:
            raise gdb.GdbError(f"There is no variable {name} here.")
        return self.listed[name]

    def describe_children(self, start: int, count: int) -> list[Body]:
        described: dict[str, Body] = {}
        children = self.children(start)
        try:
            for shared_name, value in itertools.islice(children, count or MOST_CHILDREN):
                names = itertools.chain([shared_name], (f"{shared_name} #{n}" for n in itertools.count(2)))
                name = next(name for name in names if name not in described)
                described[name] = describe(value)
                if isinstance(value, gdb.Value):
                    self.listed[name] = value
            if not count and next(children, None):
                described["[more]"] = {"value": "", "variablesReference": register(Rest(self, start + MOST_CHILDREN))}
        except Exception as failure:  # noqa: BLE001 (a pretty-printer may raise anything)
            described["[error]"] = describe(gdb.error(str(failure)))
        return [{"name": name, **variable} for name, variable in described.items()]


class Scope(Container):
    """One of gdb's scopes."""

    def __init__(self, frame_id: int, reference: int) -> None:
        super().__init__()
        self.frame_id, self.scope = frame_id, varref.find_variable(reference)

    def children(self, start: int) -> Iterator[Child]:
        stack.select(self.frame_id)
        for index in range(start, self.scope.child_count()):
            try:
                yield self.scope.fetch_one_child(index)
            except gdb.error as failure:
                yield "[error]", failure


class Members(Container):
    """The children that a value's pretty-printer gives."""

    def __init__(self, value: gdb.Value) -> None:
        super().__init__()
        self.value = value

    def children(self, start: int) -> Iterator[Child]:
        printer = gdb.printing.make_visualizer(self.value)
        if hint(printer) == "map":
            values = (as_value(child) for _, child in printer.children())
            return ((f"[{show(key, BRIEFLY)}]", value) for key, value in itertools.islice(zip(values, values), start, None))
        if isinstance(printer, gdb.printing.NoOpStructPrinter):
            return itertools.islice(fields(self.value), start, None)
        if (length := array_length(printer)) is not None:
            children = map(printer.child, range(start, length))
        else:
            children = itertools.islice(printer.children(), start, None)  # type: ignore[assignment]
        return ((str(name), as_value(child)) for name, child in children)


class Rest(Container):
    """The children of another container, from an index on."""

    def __init__(self, whole: Container, start: int) -> None:
        super().__init__()
        self.whole, self.start = whole, start

    def children(self, start: int) -> Iterator[Child]:
        return self.whole.children(self.start + start)


containers: list[Container] = []


def register(container: Container) -> int:
    containers.append(container)
    return len(containers)


def find_container(reference: int) -> Container:
    if not 0 < reference <= len(containers):
        raise gdb.GdbError("That variable is gone: the program has moved.")
    return containers[reference - 1]


def fields(record: gdb.Value) -> Iterator[Child]:
    """gdb would leave out the members of an anonymous union or struct."""
    for field in record.type.strip_typedefs().fields():
        if not hasattr(field, "bitpos"):  # it is static
            continue
        if field.name:
            yield field.name, record[field]
        elif field.type.strip_typedefs().code in (gdb.TYPE_CODE_STRUCT, gdb.TYPE_CODE_UNION):
            yield from fields(record[field])


def as_value(child: Any) -> gdb.Value:
    return child if isinstance(child, gdb.Value) else gdb.Value(child)


def hint(printer: Any) -> str | None:
    return printer.display_hint() if hasattr(printer, "display_hint") else None


def array_length(printer: Any) -> int | None:
    """Returns None unless any element can be had at once."""
    indexed = isinstance(printer, gdb.ValuePrinter) and hasattr(printer, "num_children") and hasattr(printer, "child")
    return printer.num_children() if indexed and hint(printer) == "array" else None


def show(value: gdb.Value, limits: dict[str, int]) -> str:
    kind = value.type.strip_typedefs()
    if kind.code in AGGREGATES and kind.sizeof > LARGEST_SHOWN and not gdb.default_visualizer(value):
        if not kind.is_string_like or value.address is None:
            return "{...}"
        value = value[0].address
    with gdb.with_parameter("python print-stack", "none"):  # a printer may fail on what is yet to be constructed
        text = value.format_string(deref_refs=True, pretty_structs=False, pretty_arrays=False, static_members=False, **limits)
    return text or "<unreadable>"


def describe(value: gdb.Value | gdb.error, limits: dict[str, int] = BRIEFLY) -> Body:
    """A value that cannot be read says so, and spoils no other."""
    if isinstance(value, gdb.error):
        return {"value": f"<{value}>", "variablesReference": 0}
    try:
        printer = gdb.printing.make_visualizer(value)
        body = {"value": show(value, limits), "variablesReference": register(Members(value)) if hasattr(printer, "children") else 0}
        if (length := array_length(printer)) is not None and server.client_bool_capability("supportsVariablePaging"):
            body["indexedVariables"] = max(length, 0)
    except Exception as failure:  # noqa: BLE001 (a pretty-printer may raise anything)
        return describe(gdb.error(str(failure)))
    if server.client_bool_capability("supportsVariableType"):
        body["type"] = str(value.type)
    if server.client_bool_capability("supportsMemoryReferences") and value.type.strip_typedefs().code == gdb.TYPE_CODE_PTR:
        with contextlib.suppress(gdb.error):  # it may be optimized out
            body["memoryReference"] = hex(int(value))
    return body


def list_scopes(handler: Callable[..., Body], /, **arguments: Any) -> Body:
    def adopt(scope: Body) -> Body:
        """gdb gives a scope the current line. VS Code would take it for a new scope, and fold it, after each step."""
        return {
            "name": scope["name"], "presentationHint": scope["presentationHint"], "expensive": scope["presentationHint"] == "registers",
            "variablesReference": register(Scope(arguments["frameId"], scope["variablesReference"])),
        }

    in_gdb_thread(lambda: stack.select(arguments["frameId"]))
    scopes = handler(**arguments)["scopes"]
    return {"scopes": in_gdb_thread(lambda: list(map(adopt, scopes)))}


def list_variables(**arguments: Any) -> Body:
    container = find_container(arguments["variablesReference"])
    if arguments.get("filter") == "named" and container.value is not None and array_length(gdb.printing.make_visualizer(container.value)):
        return {"variables": []}
    with varref.apply_format(arguments.get("format")), calls.in_expression():
        return {"variables": container.describe_children(arguments.get("start") or 0, arguments.get("count") or 0)}


@contextlib.contextmanager
def changing() -> Iterator[None]:
    """The protocol has no way to say why a write has failed."""
    try:
        yield
    except Exception:
        if history.in_past():
            raise gdb.GdbError("The past cannot be changed. A live program can be, at the end of its history.") from None
        raise


def evaluate(**arguments: Any) -> Body:
    expression, context = arguments["expression"], arguments.get("context")
    stack.select(arguments.get("frameId"))
    with contextlib.ExitStack() as modes:
        modes.enter_context(varref.apply_format(arguments.get("format")))
        modes.enter_context(calls.in_expression())
        if context == "hover":
            modes.enter_context(backstep.without_effects())
            modes.enter_context(gdb.with_parameter("may-write-registers", False))
        value = parse(expression, is_global=context != "repl" and arguments.get("frameId") is None)
        body = describe(value, BRIEFLY if context in ("watch", "hover") else {})
    body["result"] = body.pop("value")
    return body


def assigns(expression: str) -> bool:
    return bool(ASSIGNMENT.search(re.sub(backstep.STRING, "", expression)))


def parse(expression: str, is_global: bool = False) -> gdb.Value:
    """The value is read now, since a later call may reuse the memory that holds a result."""
    try:
        value = backstep.evaluate(expression, global_context=is_global)
    except gdb.error as failure:
        is_write = isinstance(failure, gdb.MemoryError) or "register" in str(failure)
        with changing() if is_write and assigns(expression) else contextlib.nullcontext():
            raise
    if value.type.sizeof <= LARGEST_SHOWN and value.type.strip_typedefs().code != gdb.TYPE_CODE_FUNC:
        value.fetch_lazy()
    return value


def assign(target: gdb.Value, arguments: Body) -> Body:
    with varref.apply_format(arguments.get("format")), calls.in_expression():
        value = parse(arguments["value"])
        with changing():
            target.assign(value)
        return describe(target)


def set_variable(**arguments: Any) -> Body:
    container = find_container(arguments["variablesReference"])
    if isinstance(container, Scope):
        stack.select(container.frame_id)
    body = assign(container.find(arguments["name"]), arguments)
    if container.value is not None and container.value.address is not None:
        container.value = container.value.address.dereference()  # gdb has kept the old contents
    return body


def set_expression(**arguments: Any) -> Body:
    stack.select(arguments.get("frameId"))
    with calls.in_expression():
        target = parse(arguments["expression"], is_global=arguments.get("frameId") is None)
    return assign(target, arguments)


def write_memory(handler: Callable[..., Body], /, **arguments: Any) -> Body:
    def refuse(failure: Exception) -> Body:
        with changing():
            raise failure

    try:
        return handler(**arguments)
    except gdb.error as failure:
        cause = failure
    return in_gdb_thread(lambda: refuse(cause))


def install() -> None:
    stack.listeners.append(containers.clear)
    wrap("scopes", list_scopes)
    wrap("writeMemory", write_memory)
    serve("variables", list_variables)
    serve("setVariable", set_variable)
    serve("setExpression", set_expression)
