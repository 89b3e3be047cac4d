"""The one store of compiled kernels, for those that Numba runs and those that `linking` loads."""

import contextlib
import hashlib
import os
import re
import sys
from functools import cache
from pathlib import Path

import numpy as np

from hidmark.runtime.files import replacing

_PACKAGE = Path(__file__).parents[2]
_IMPORT = re.compile(r"^ *from hidmark((?:\.\w+)*) import (\([^)]*\)|.*)", re.MULTILINE)
_CHECKSUM_BYTES = 32


class Entry:
    """The machine code of one kernel for one signature. `source` is a `source_digest`."""

    def __init__(self, name: str, source: str, *signature: object) -> None:
        key = hashlib.sha256(repr((source, _platform(), signature)).encode()).hexdigest()[:24]
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        self._path = Path(os.environ.get("HIDMARK_CACHE") or Path(home, "hidmark"), f"{name}-{key}.kernel")

    def read(self) -> bytes | None:
        """None if the entry is absent or damaged, so that it is compiled again."""
        try:
            stored = self._path.read_bytes()
        except OSError:
            return None
        checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        return code if checksum == hashlib.sha256(code).digest() else None

    def write(self, code: bytes) -> None:
        # A read-only or full disk costs only the time to compile again.
        with contextlib.suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(self._path) as draft:
                draft.write_bytes(hashlib.sha256(code).digest() + code)


@cache
def source_digest(file: Path) -> str:
    """A digest of `file` and of all that it imports from hidmark: inlined helpers and constants end up in its code."""
    found, waiting = {file}, [file]
    while waiting:
        new = _read_source(waiting.pop())[1] - found
        found |= new
        waiting += new
    return hashlib.sha256(b"".join(sorted(_read_source(path)[0] for path in found))).hexdigest()


@cache
def _read_source(file: Path) -> tuple[bytes, frozenset[Path]]:
    """The file's digest, and the files that it imports. They are read as text, since importing them needs Numba."""
    source, candidates = file.read_bytes(), []
    for dotted, names in _IMPORT.findall(source.decode()):
        module = _PACKAGE.joinpath(*dotted.split("."))
        if module.is_dir():
            candidates += [module / "__init__.py", *(module / f"{name}.py" for name in re.findall(r"\w+", names))]
        else:
            candidates.append(module.with_suffix(".py"))
    return hashlib.sha256(source).digest(), frozenset(filter(Path.is_file, candidates))


@cache
def _platform() -> tuple[object, ...]:
    """What machine code depends on besides its source. Several processors may share one home folder."""
    from llvmlite import __version__, binding

    host = (binding.get_process_triple(), binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten())
    chosen = [os.environ.get(f"NUMBA_{name}") for name in ("CPU_NAME", "CPU_FEATURES", "ENABLE_AVX", "BOUNDSCHECK")]
    return host, chosen, __version__, sys.version, np.__version__
