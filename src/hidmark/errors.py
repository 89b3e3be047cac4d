"""What hidmark raises. Each message names the parameter, or the sequence, row and column, at fault."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class HMMError(ValueError):
    """Something is wrong with what hidmark was given."""


class ModelError(HMMError):
    """A parameter or an option is invalid."""


class DataError(HMMError):
    """The observations are invalid, or do not suit the model."""


class FormatError(HMMError):
    """A file is not in the format expected."""


class ImpossibleSequence(HMMError):
    """No path through the model can produce the observations, so there is nothing to decode."""


class MissingExtra(ModuleNotFoundError):
    """An optional part was used, but its packages are not installed."""


class FitWarning(UserWarning):
    """A fit is valid, but deserves a look: some state is unused, say."""


class ReadWarning(UserWarning):
    """Some lines or columns of a table were left out."""


@contextmanager
def extra(name: str) -> Iterator[None]:
    """Around the imports of an optional part, to say how to install it."""
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f'This needs the {name} extra. In your clone of hidmark, run: pip install ".[{name}]"'
        raise MissingExtra(advice, name=error.name) from error


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Put `place`, such as a file's name, in front of the message of any error from within."""
    try:
        yield
    except HMMError as error:
        if str(error).startswith(place):
            raise
        raise type(error)(f"{place}: {error}") from None


def _as_keyword(name: str, value: object) -> str:
    return f"{name}=" if value is None else f"{name}={value!r}"


_spell: Callable[[str, object], str] = _as_keyword


def argument(name: str, value: object = None) -> str:
    """An option as the caller would write it, for a message: `by='id'` in Python, `--by id` on the command line."""
    return _spell(name, value)


def file_argument(name: str, value: object = None) -> str:
    """As `argument`, for an option that says how to read a file. In Python those belong to `hm.Files`."""
    return f"hm.Files(..., {argument(name, value)})" if _spell is _as_keyword else argument(name, value)


def family_arguments(family: str, **options: object) -> str:
    """As `argument`, for the options of a family of emissions."""
    each = [argument(name, value) for name, value in options.items()]
    return f"emission=hm.{family}.family({', '.join(each)})" if _spell is _as_keyword else " ".join(each)


@contextmanager
def spelling_arguments(spell: Callable[[str, object], str]) -> Iterator[None]:
    """Have `argument` use another vocabulary."""
    global _spell
    previous, _spell = _spell, spell
    try:
        yield
    finally:
        _spell = previous
