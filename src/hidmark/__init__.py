"""Hidden Markov models: score, decode and learn."""

import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hidmark.analysis import *  # noqa: F403
    from hidmark.api import *  # noqa: F403
    from hidmark.emissions import *  # noqa: F403
    from hidmark.relatives import *  # noqa: F403

__version__ = "0.1.0"

# The public names are those that these modules list. They load on first use, so that `hidmark --help` need not
# wait for Numba, nor decoding for what it does not use.
_SOURCES = ("api", "emissions", "analysis", "relatives")


def __getattr__(name: str) -> Any:
    modules = (importlib.import_module(f"hidmark.{source}") for source in _SOURCES)
    if name == "__all__":
        return sorted(public for module in modules for public in module.__all__)
    if name.isidentifier() and not name.startswith("_") and not importlib.util.find_spec(f"hidmark.{name}"):
        for module in modules:
            if name in module.__all__ or name in getattr(module, "OPTIONAL", ()):
                return globals().setdefault(name, getattr(module, name))
    raise AttributeError(f"module 'hidmark' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __getattr__("__all__")
