"""Loads the system's pretty-printers where gdb would not.

A gdb that was installed elsewhere does not look in the system's directory, and none loads a script for a file
that it reads from the target, such as out of a recording. Only a library's name is taken from the target here.
The script, and the path by which that finds its modules, are always this machine's own.
"""

from __future__ import annotations

import glob
import os
import re
import shutil
import warnings
from typing import Any

import backstep
import gdb

TRUSTED = ("/usr/share/gdb/auto-load", "/usr/local/share/gdb/auto-load")
SUFFIX = "-gdb.py"
# The printers of these serve a copy of the library from anywhere, such as a container or another distribution.
PORTABLE = ("libstdc++.so",)
GO_ROOTS = ("/usr/local/go", "/usr/lib/go", "/usr/lib/golang")


class LocalObjfile:
    """An objfile under the name that a trusted script is for."""

    def __init__(self, objfile: gdb.Objfile, filename: str) -> None:
        self.objfile, self.filename = objfile, filename

    def __getattr__(self, name: str) -> Any:
        return getattr(self.objfile, name)


def gdb_finds_script(filename: str) -> bool:
    if filename.startswith("target:"):
        return False
    directories = gdb.parameter("auto-load scripts-directory")
    directories = directories.replace("$datadir", gdb.parameter("data-directory")).replace("$debugdir", gdb.parameter("debug-file-directory"))
    return any(os.path.isfile(directory + os.path.realpath(filename) + SUFFIX) for directory in ("", *directories.split(":")))


def find_script(filename: str) -> tuple[str, str] | None:
    """Returns a trusted directory, and the library that it has a script for."""
    library = os.path.realpath(os.path.join("/", re.sub("^target:", "", filename)))  # which leaves no ".."
    for directory in TRUSTED:
        if os.path.isfile(directory + library + SUFFIX):
            return directory, library
    for name in PORTABLE:
        if os.path.basename(filename).startswith(name):
            for directory in TRUSTED:
                for script in sorted(glob.glob(f"{directory}/**/{name}*{SUFFIX}", recursive=True)):
                    return directory, script[len(directory):-len(SUFFIX)]
    return None


def run_script(script: str, objfile: LocalObjfile) -> dict[str, Any]:
    """Returns the names that the script defines."""
    names = {"__name__": "__main__", "__file__": script, "gdb": gdb}
    current_objfile = gdb.current_objfile
    gdb.current_objfile = lambda: objfile
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with open(script, "rb") as source:
                exec(compile(source.read(), script, "exec"), names)  # noqa: S102
    except Exception as failure:  # noqa: BLE001
        gdb.write(f"warning: cannot load the pretty-printers in {script}: {failure}\n", gdb.STDERR)
    finally:
        gdb.current_objfile = current_objfile
    return names


def go_script() -> str | None:
    """Returns the script of the Go that is installed here, which has `info goroutines`. A program names its own, which is not trusted."""
    go = shutil.which("go")
    roots = [os.path.dirname(os.path.dirname(os.path.realpath(go)))] if go and os.path.isabs(go) else []
    scripts = (os.path.join(root, "src/runtime/runtime-gdb.py") for root in (*roots, *GO_ROOTS))
    return next(filter(os.path.isfile, scripts), None)


def load_go(objfile: gdb.Objfile) -> None:
    script = go_script()
    if not script or not objfile.lookup_global_symbol("runtime.allgs"):
        return
    goroutine = run_script(script, LocalObjfile(objfile, objfile.filename)).get("GoroutineCmd")
    if goroutine:  # it sets $sp and $pc to a goroutine's, which only a copy of the past allows
        goroutine.invoke = backstep.in_copy()(goroutine.invoke)


def load(event: gdb.NewObjFileEvent) -> None:
    objfile = event.new_objfile
    if objfile.owner or objfile.pretty_printers or not gdb.parameter("auto-load python-scripts"):
        return
    if objfile.filename == objfile.progspace.filename:
        load_go(objfile)
    found = None if gdb_finds_script(objfile.filename) else find_script(objfile.filename)
    if found:
        directory, library = found
        run_script(directory + library + SUFFIX, LocalObjfile(objfile, library))


# These printers may be older than gdb's Python, which the user can do nothing about.
warnings.filterwarnings("ignore", module=r".*libstdcxx")
gdb.events.new_objfile.connect(load)
