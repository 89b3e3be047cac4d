"""The reference as Markdown, from the docstrings and from the commands' help."""

import importlib
import inspect
import re
import textwrap
from functools import cached_property
from pathlib import Path

from typer.main import get_command

from hidmark import Emission
from hidmark.cli import build_app
from hidmark.models.base import Model

APPLICATIONS = ("activity", "reps", "tagging", "speech", "profile", "genes", "coding")
#: Each page's title and modules. The names in the first four are all offered as `hm.NAME`.
PAGES = {
    "models": ("Models, data and fitting", ["api"]),
    "emissions": ("Emission families", ["emissions"]),
    "analysis": ("Analysis and pictures", ["analysis"]),
    "relatives": ("Tracking, networks and decisions", ["relatives"]),
    "applications": ("Applications and adapters", [*(f"apps.{name}" for name in APPLICATIONS), "torch", "hmmlearn"]),
}
#: These open their pages, and the other names follow in alphabetical order.
LEADING = ("fit", "Fit", "HMM", "Emission", "select", "LinearGaussian", "train", "count", "search", "find_genes")
GUIDES = [page for page in (Path(__file__).parents[1] / "docs").glob("*.md") if page.name != "architecture.md"]
#: By base class, the members that serve the library itself, though a guide uses the same word.
INTERNAL = {
    object: {"set_fields", "of", "free", "parts", "cycles", "recordings", "select"},
    Model: {"observations", "encoder", "links", "maximize", "chain", "run", "rows"},
    Emission: {"blank", "gradient", "update", "values"},
}
NAMED = {word for page in GUIDES for word in re.findall(r"(?:[.`]|def )(\w+)", page.read_text(encoding="utf-8"))}
WIDTH = 104
SECTION = re.compile(r"^(\w[\w ]*)\n-{4,}\n((?:.+\n?)*)", re.MULTILINE)


def pages():
    made = {f"api/{name}.md": library_page(*parts) for name, parts in PAGES.items()}
    return made | {"commands.md": "# Commands\n\n" + "\n".join(command_sections(get_command(build_app()), "hidmark"))}


def library_page(title, modules):
    parts, described = [f"# {title}", "[The overview](../reference.md) groups these names by job."], {}
    for name in modules:
        module, is_core = importlib.import_module(f"hidmark.{name}"), len(modules) == 1
        parts += [] if is_core else [f"## hidmark.{name}", prose(module.__doc__)]
        prefix = "hm" if is_core else f"hidmark.{name}".removeprefix("hidmark.apps.")
        for public in sorted([*module.__all__, *getattr(module, "OPTIONAL", ())], key=place):
            value = getattr(module, public)
            if inspect.isclass(value) or inspect.isfunction(value):
                shown = f"{prefix}.{public}"
                parts += [*entry(shown, value, 2 if is_core else 3), *member_entries(shown, value, described)]
    return "\n\n".join(parts) + "\n"


def place(name):
    return LEADING.index(name) if name in LEADING else len(LEADING), name.lower()


def entry(name, value, level):
    call = textwrap.fill(name + signature(value), WIDTH, subsequent_indent="    ", break_on_hyphens=False)
    docstring = inspect.getdoc(value) or ""
    is_generated = docstring.startswith(f"{value.__name__}(")  # by NamedTuple or dataclass
    return [f"{'#' * level} {name}", f"```python\n{call}\n```", "" if is_generated else prose(docstring)]


def member_entries(owner, value, described):
    """A member that several classes share is `described` under the first of them, and only named under the others."""
    others = {}
    for name, own in members(value):
        call = f"`.{name}{signature(own) if callable(own) else ''}`"
        docstring = "" if getattr(own, "__module__", "") == "dataclasses" else inspect.getdoc(own)
        if not docstring:
            others.setdefault("Also", []).append(call)
        elif (first := described.setdefault((call, docstring), owner)) == owner:
            yield f"{call}\n{as_definition(prose(docstring))}"
        else:
            others.setdefault(f"As in [{first}](#{first.replace('.', '').lower()})", []).append(f"`.{name}`")
    yield from (f"{heading}: {', '.join(names)}." for heading, names in others.items())


def members(value):
    """The methods and properties that the guides name. The others serve the library itself, and may change."""
    if not inspect.isclass(value):
        return
    shown = NAMED.difference(*(names for base, names in INTERNAL.items() if issubclass(value, base)))
    if Emission in value.__mro__[1:]:  # every family has the same methods
        shown -= set(dir(Emission))
    for name, own in inspect.getmembers(value):
        is_member = inspect.isroutine(own) or isinstance(own, property | cached_property)
        if is_member and not name.startswith("_") and name in shown:
            owner = next(base for base in value.__mro__ if name in vars(base))
            if owner.__module__.startswith("hidmark"):
                yield name, own


def signature(value):
    """Without annotations, which would bury the names."""
    try:
        found = inspect.signature(value)
    except ValueError:  # an exception that adds nothing to its base
        return ""
    bare = [own.replace(annotation=own.empty) for own in found.parameters.values() if own.name != "self"]
    return str(found.replace(parameters=bare, return_annotation=found.empty)).replace("<factory>", "...")


def prose(docstring):
    """NumPy-style sections, whose lines are `name : description`, become tables."""
    return SECTION.sub(lambda found: table(found[1], found[2]), docstring or "").strip()


def table(title, body):
    rows = (line.partition(" : ") for line in re.sub(r"\n +", " ", body).replace("|", "\\|").splitlines())
    return f"| {title.lower()} | |\n|---|---|\n" + "".join(f"| `{name}` | {text} |\n" for name, _, text in rows)


def as_definition(text):
    return ":   " + text.replace("\n", "\n    ")


def command_sections(command, name):
    context = command.context_class(command, info_name=name, terminal_width=WIDTH, max_content_width=WIDTH)
    if name != "hidmark":
        yield f"{'#' * (name.count(' ') + 1)} {name}\n"
    yield f"```text\n{command.get_help(context)}\n```\n"
    for part, own in getattr(command, "commands", {}).items():
        yield from command_sections(own, f"{name} {part}")
