"""Opening a model of either kind."""

import os
import re

from hidmark.apps.speech.pretrained import Pretrained
from hidmark.apps.speech.pretrained.hugging_face import PREFIX, HuggingFaceNetwork
from hidmark.apps.speech.recognizer import Recognizer
from hidmark.errors import ModelError
from hidmark.io import model_file
from hidmark.runtime.files import PathLike


def is_pretrained(path: PathLike) -> bool:
    return str(path).startswith(PREFIX) or os.path.isdir(path)


def load(path: PathLike) -> Recognizer | Pretrained:
    """A saved recogniser; or a pretrained CTC network, from "hf:OWNER/MODEL" or from its folder."""
    if is_pretrained(path):
        return Pretrained(HuggingFaceNetwork(os.fspath(path)))
    if re.fullmatch(r"[\w-]+/[\w-]+", str(path)) and not os.path.exists(os.path.dirname(path)):
        raise ModelError(f"{path} is no file or folder. For a model on the Hugging Face Hub, write {PREFIX}{path}.")
    recognizer: Recognizer = model_file.load(path, Recognizer)
    return recognizer
