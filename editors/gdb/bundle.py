"""gdb's commands for the history that a backstep stub keeps. Load it with `source backstep.py`.

`help backstep` lists them. It needs gdb 13 or later. This one file holds the modules of the package `backstep`.
"""


# Every script that gdb sources shares __main__, so this one leaves only a single name there.
def import_backstep(sources: "dict[str, str]") -> None:
    import importlib.util
    import sys
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    class Importer:
        def find_spec(self, name: str, *_: object) -> "ModuleSpec | None":
            return importlib.util.spec_from_loader(name, importer, is_package=name == "backstep") if name in sources else None

        def create_module(self, _: ModuleSpec) -> None:
            return None

        def exec_module(self, module: ModuleType) -> None:
            exec(compile(sources[module.__name__], module.__name__, "exec"), vars(module))  # noqa: S102

    importer: Any = Importer()
    sys.meta_path.insert(0, importer)
    try:
        importlib.import_module("backstep")
    finally:
        sys.meta_path.remove(importer)
