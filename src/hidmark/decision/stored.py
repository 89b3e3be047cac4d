"""What the problems and their solutions share."""

from hidmark.io import model_file
from hidmark.runtime.files import PathLike
from hidmark.values import Value


class Stored(Value):
    def save(self, path: PathLike) -> None:
        """Write it as JSON, for `hm.load`."""
        model_file.save(self, path)
