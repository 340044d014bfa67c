"""`parabolax examples`."""

from importlib.resources import files
from pathlib import Path

from parabolax.errors import InputError
from parabolax.formulas.grammar import suggestion


def examples(*names: str, to: Path | None = None) -> None:
    """List the bundled problem files, or write some of them out.

    Parameters
    ----------
    names
        The examples to write.
    to
        The folder to write into, by default the current one. With no names, all are written there.
    """
    bundled = {
        file.name.removesuffix(".toml"): file.read_text(encoding="utf-8")
        for file in sorted(files("parabolax").joinpath("examples").iterdir(), key=str)
        if file.name.endswith(".toml")
    }
    if not names and to is None:
        for name, text in bundled.items():
            print(f"{name:<16} {text.splitlines()[0].removeprefix('# ')}")
        return
    wanted = {}
    for name in (name.lower().removesuffix(".toml") for name in names or bundled):
        if name not in bundled:
            raise InputError(f"no example is named '{name}'; {suggestion(name, bundled)}")
        path = (to or Path()) / f"{name}.toml"
        if path.exists() and path.read_text(encoding="utf-8", errors="replace") != bundled[name]:
            raise InputError(f"{path} exists and differs from the example; move it, or choose a folder with --to")
        wanted[path] = bundled[name]
    for path, text in wanted.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        print(path)
