"""The command line's cache of compiled code. The library itself sets no JAX option."""

import os
from contextlib import suppress

from platformdirs import user_cache_path

_MAX_BYTES = 200_000_000


def use_compilation_cache() -> None:
    """Call before JAX is imported. A user's own settings win."""
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        with suppress(OSError):  # a read-only home only costs time
            folder = user_cache_path("parabolax")
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # private, because JAX runs what it finds there
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
            os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_MAX_BYTES))
