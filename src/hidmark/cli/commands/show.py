"""hidmark show"""

import typer

from hidmark.cli.console import print_json, print_text
from hidmark.cli.options import Json, Model, Output, check_output


def register(app: typer.Typer) -> None:
    app.command()(show)


def show(model: Model, output: Output = None, json: Json = False) -> None:
    """Print a model's parameters."""
    import hidmark as hm
    from hidmark.cli.describe import describe_model
    from hidmark.io.model_file import to_plain
    from hidmark.models.base import Model as AnyModel

    check_output(output, model)
    loaded = hm.load(model)
    if json:
        size = {"n_states": loaded.n_states} if isinstance(loaded, AnyModel) else {}
        print_json({**size, **to_plain(loaded)}, output)
    elif isinstance(loaded, AnyModel):
        keys = [f"{role} column {name}" for role, name in (("id", loaded.by), ("time", loaded.time)) if name]
        keys += [f"step {loaded.step}"] if loaded.grid else []
        heading = ", ".join([f"{loaded.n_states} states", f"{loaded.n_parameters()} free parameters", *keys])
        print_text(f"{heading}.\n\n{describe_model(loaded)}", output)
    else:
        print_text(repr(loaded), output)
