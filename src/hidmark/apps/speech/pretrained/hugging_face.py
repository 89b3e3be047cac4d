"""A CTC model from the Hugging Face Hub, or from its folder. Only transformers' own code runs, never the model's."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from hidmark.arrays import AnyArray
from hidmark.errors import HMMError, ModelError, extra
from hidmark.runtime import progress

PREFIX = "hf:"
_EXAMPLE = "hf:facebook/wav2vec2-base-960h"
#: The frames in this many more seconds of input give the hop. It is a multiple of every usual one.
_PROBE_SECONDS = 0.32


class HuggingFaceNetwork:
    """A `CtcNetwork`. `name` is "hf:OWNER/MODEL" or a folder."""

    def __init__(self, name: str) -> None:
        with extra("pretrained"):
            import torch
            import transformers

        self.name, source = name, name.removeprefix(PREFIX)
        if source == name and not os.path.isfile(os.path.join(name, "config.json")):
            raise ModelError(f"The folder {name} has no config.json. Give a model's own folder, or {_EXAMPLE}.")
        with _quietly(), _explained(name), progress.task(f"Loading {name}"):
            config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
            if type(config) not in transformers.MODEL_FOR_CTC_MAPPING:
                raise ModelError(f"{name} is a {config.model_type} model, not a CTC model. Use one such as {_EXAMPLE}.")
            model, report = transformers.AutoModelForCTC.from_pretrained(
                source, config=config, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
            )
            # Absent weights are drawn at random. The mask's embedding alone is used only in training.
            if any("masked_spec_embed" not in key for key in report["missing_keys"]):
                raise ModelError(f"{name} is not a trained CTC model: it lacks weights. Use one such as {_EXAMPLE}.")
            self._model = model.eval().to("cuda" if torch.cuda.is_available() else "cpu")
            self._features = transformers.AutoFeatureExtractor.from_pretrained(source, trust_remote_code=False)
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
            self.rate = int(self._features.sampling_rate)
            self._probe()

    def _probe(self) -> None:
        """Find by trial what no setting gives for every kind of model: the hop, the tokens and the blank."""
        probe = np.sin(np.arange(2 * round(_PROBE_SECONDS * self.rate), dtype=np.float32))
        short, long = self.log_probs(probe[: len(probe) // 2]), self.log_probs(probe)
        self.hop = round(len(probe) / 2 / (len(long) - len(short)))
        space = getattr(self._tokenizer, "word_delimiter_token_id", None)
        self._special = set(self._tokenizer.all_special_ids) - {space}
        self.spoken = np.array([self._is_spoken(token) for token in range(long.shape[1])])
        # Models converted from fairseq have a blank that is not their padding token, so the network is asked.
        self.blank = int(max(set(np.flatnonzero(~self.spoken)) - {space}, key=long.mean(axis=0).__getitem__))

    def __repr__(self) -> str:
        return self.name

    def log_probs(self, samples: AnyArray) -> AnyArray:
        import torch

        inputs = self._features(samples, sampling_rate=self.rate, return_tensors="pt").to(self._model.device)
        with torch.inference_mode():
            return np.asarray(self._model(**inputs).logits[0].log_softmax(-1).cpu())

    def encode(self, word: str) -> list[int]:
        tokens = self._tokenizer(word, add_special_tokens=False).input_ids
        if self._tokenizer.unk_token_id in tokens or max(tokens, default=0) >= len(self.spoken):
            return []
        return [token for token in tokens if self.spoken[token]]

    def decode(self, path: Sequence[int]) -> str:
        # Asking the tokenizer to skip special tokens would drop the blanks first, and so merge double letters.
        silent, padding = self._special | {self.blank}, self._tokenizer.pad_token_id
        text = self._tokenizer.decode([padding if token in silent else token for token in path])
        return " ".join(str(text).split())

    def _is_spoken(self, token: int) -> bool:
        if token >= len(self._tokenizer) or token in self._special:
            return False
        text = str(self._tokenizer.convert_ids_to_tokens(token) or "")
        is_marker = text.startswith(("<", "[")) and text.endswith((">", "]"))
        return not is_marker and any(unicodedata.category(character)[0] in "LMN" for character in text)


@contextmanager
def _quietly() -> Iterator[None]:
    """transformers reports on weights and draws bars of its own. What matters of it becomes our errors."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity(logging.CRITICAL)
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


@contextmanager
def _explained(name: str) -> Iterator[None]:
    """Loading passes through many libraries, each with exceptions of its own that run to many lines."""
    try:
        yield
    except (HMMError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split()).partition(". ")[0][:200].rstrip(".")
        if "trust_remote_code" in str(error):
            advice = f"It needs code of its own, which is never run. Use a model such as {_EXAMPLE}."
        elif name.startswith(PREFIX):
            advice = f"{cause}. Check the name, as in {_EXAMPLE}, and the connection; or give a model's folder."
        else:
            advice = f"{cause}. The folder must hold a CTC model with its tokenizer and feature extractor."
        raise ModelError(f"{name} cannot be loaded. {advice}") from error
