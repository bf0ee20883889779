"""The script that the launcher runs: load this folder as a package, and leave nothing of ours on sys.path."""

import sys

if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("This is Python " + sys.version.split()[0] + ".")
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]

    import importlib.util
    from pathlib import Path

    spec = importlib.util.spec_from_file_location("_forensics_child", Path(__file__).with_name("__init__.py"))
    assert spec
    assert spec.loader
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    importlib.import_module(spec.name + ".main").main()
