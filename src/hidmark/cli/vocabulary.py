"""The library's arguments, as the command line spells them."""

import shlex

#: The flags that are not named after their arguments.
_FLAGS = {"n_states": "states"}


def as_flag(name: str, value: object) -> str:
    flag = _FLAGS.get(name, name).replace("_", "-")
    if value is None or isinstance(value, bool):
        return f"--no-{flag}" if value is False else f"--{flag}"
    value = f"{value[0]}-{value[-1]}" if isinstance(value, range) else value
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return f"--{flag} {shlex.quote(text)}"
