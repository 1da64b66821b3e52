"""Makes gdb's DAP server go backwards. gdb imports it after backstep.py.

It takes over connecting, moving, stopping, breakpoints and values, and leaves the rest to gdb. The modules that
it reaches into are internal to gdb: if one lacks something, `supportsStepBack` is never announced.
"""

from . import (
    breakpoints,
    console,
    origins,
    protocol,
    session,
    stack,
    timeline,
    variables,
)

for part in (session, stack, variables, console, breakpoints, timeline, origins):
    part.install()
session.halt_for(r"set\w*Breakpoints|disconnect|terminate")
protocol.server._capabilities.update(
    supportsStepBack=True, supportsDataBreakpoints=True, supportsDataBreakpointBytes=True, supportsCompletionsRequest=True,
    supportsDelayedStackTraceLoading=False,  # VS Code would often leave it at one frame
)
