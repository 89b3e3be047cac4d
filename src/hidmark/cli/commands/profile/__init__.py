"""hidmark profile"""

import importlib

import typer
from typer.core import TyperCommand, TyperGroup

#: Each command's module.
_COMMANDS = dict.fromkeys(("search", "scan", "nhmmer", "phmmer", "jackhmmer"), "searches")
_COMMANDS |= dict.fromkeys(("build", "align", "press"), "files")


class _LazyGroup(TyperGroup):
    """Makes only the command that is run: with some 200 flags among them, making all would slow a short search."""

    def list_commands(self, ctx: object) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: object, cmd_name: str) -> TyperCommand | None:
        if cmd_name not in _COMMANDS:
            return None
        from hidmark.cli.commands.profile.flags import expanded

        single = typer.Typer(add_completion=False, rich_markup_mode=None)
        function = getattr(importlib.import_module(f"{__name__}.{_COMMANDS[cmd_name]}"), cmd_name)
        single.command(cmd_name)(expanded(function))
        command = typer.main.get_command(single)
        assert isinstance(command, TyperCommand), "a Typer of one command is no group"
        return command


def register(app: typer.Typer) -> None:
    group = typer.Typer(cls=_LazyGroup, no_args_is_help=True, rich_markup_mode=None)
    app.add_typer(group, name="profile", help="Profile HMMs of protein and DNA families, with HMMER's files and flags.")
