"""A reason to doubt a fit, and what to try."""

from typing import NamedTuple

from hidmark.errors import argument, family_argument


class Option(NamedTuple):
    """An argument of `fit`, or of the `family` of the emission that is named."""

    name: str
    value: object = None
    family: str | None = None

    def __str__(self) -> str:
        return family_argument(self.family, *self[:2]) if self.family else argument(*self[:2])


class Doubt(NamedTuple):
    """Its options are spelled when it is read: as arguments in Python, and as flags on the command line."""

    finding: str
    remedies: tuple[Option | str, ...] = ()

    def __str__(self) -> str:
        return f"{self.finding} Try {', or '.join(map(str, self.remedies))}." if self.remedies else self.finding
