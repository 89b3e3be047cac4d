"""A reason to doubt a fit, and what to try."""

from typing import NamedTuple, TypeAlias

from hidmark.errors import argument, family_arguments


class Option(NamedTuple):
    """An argument of `fit`."""

    name: str
    value: object = None

    def __str__(self) -> str:
        return argument(*self)


class RegressionOptions(dict[str, object]):
    def __str__(self) -> str:
        return family_arguments("Regression", **self)


Remedy: TypeAlias = Option | RegressionOptions | str


class Doubt(NamedTuple):
    """Its options are spelled when it is read: as arguments in Python, and as flags on the command line."""

    finding: str
    remedies: tuple[Remedy, ...] = ()

    def __str__(self) -> str:
        return f"{self.finding} Try {', or '.join(map(str, self.remedies))}." if self.remedies else self.finding
