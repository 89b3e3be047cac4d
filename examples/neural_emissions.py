"""When is a plain HMM the right tool? Three networks take the place of its Gaussians, as the training set shrinks.

    python examples/neural_emissions.py RECORDINGS

RECORDINGS is the folder of that name in the Free Spoken Digit Dataset (CC BY-SA 4.0):
https://github.com/Jakobovski/free-spoken-digit-dataset. Indices 0-4 are the test set; training takes from 5-19.
It draws neural_emissions.png, and needs the `speech` and `torch` extras.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import nn
from torch.nn.functional import silu, softplus

from hidmark.apps import speech

FEATURES, WIDTH = 39, 64
TESTS = ("the training speakers' test takes", "a speaker who is left out")


def reversed_within(x, lengths):
    """Each sequence backwards, with its padding still at the end."""
    order = (lengths[:, None] - 1 - torch.arange(x.shape[1])) % x.shape[1]
    return x.gather(1, order[..., None].expand_as(x))


class BothWays(nn.Module):
    """One causal layer that reads forwards and one that reads backwards."""

    def __init__(self, layer):
        super().__init__()
        self.ahead, self.back = layer(), layer()

    def forward(self, x, lengths):
        return x + self.ahead(x) + reversed_within(self.back(reversed_within(x, lengths)), lengths)


class Recurrent(nn.LSTM):
    def __init__(self):
        super().__init__(WIDTH, WIDTH, batch_first=True)

    def forward(self, x):
        return super().forward(x)[0]


class SelectiveStateSpace(nn.Module):
    """A diagonal linear recurrence whose step size, input map and output map depend on the frame, as in Mamba."""

    def __init__(self, memory=4):
        super().__init__()
        self.sizes = [WIDTH, WIDTH, WIDTH, memory, memory]
        self.project, self.output = nn.Linear(WIDTH, sum(self.sizes)), nn.Linear(WIDTH, WIDTH)
        self.log_decay = nn.Parameter(torch.logspace(-1, 0.5, memory).log()[:, None].repeat(1, WIDTH))

    def forward(self, x):
        value, gate, step, write, read = self.project(x).split(self.sizes, -1)
        step = softplus(step - 1)[..., None, :]
        kept, added = torch.exp(-step * self.log_decay.exp()), step * silu(value)[..., None, :] * write[..., None]
        state, states = torch.zeros_like(added[:, 0]), []
        for keep, add in zip(kept.unbind(1), added.unbind(1)):
            states.append(state := torch.addcmul(add, keep, state))
        return self.output((torch.stack(states, 1) * read[..., None]).sum(2) * silu(gate))


class Transformer(nn.Module):
    """A convolution tells each frame about its neighbours, in place of a code for its position."""

    def __init__(self):
        super().__init__()
        self.position = nn.Conv1d(WIDTH, WIDTH, 9, padding="same", groups=8)
        self.encoder = nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, dropout=0.0, batch_first=True, norm_first=True)

    def forward(self, x, lengths):
        padding = torch.arange(x.shape[1]) >= lengths[:, None]
        x = x + self.position(x.masked_fill(padding[..., None], 0).mT).mT
        return self.encoder(x, src_key_padding_mask=padding)


class StateClassifier(nn.Module):
    """From features, through a layer that mixes the frames, to a logit for each state of the HMM."""

    def __init__(self, mixer, n_states):
        super().__init__()
        self.embed = nn.Sequential(nn.Dropout(0.1), nn.Linear(FEATURES, WIDTH), nn.GELU(), nn.LayerNorm(WIDTH))
        self.mixer, self.classify = mixer, nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, n_states))

    def forward(self, x, lengths):
        return self.classify(self.mixer(self.embed(x), lengths))


MIXERS = {
    "recurrent": lambda: BothWays(Recurrent),
    "transformer": Transformer,
    "state space": lambda: BothWays(SelectiveStateSpace),
}


class Take(NamedTuple):
    speaker: str
    number: int
    audio: speech.Audio
    digit: str


def read(folder):
    named = ((file, *file.stem.split("_")) for file in sorted(folder.glob("*_*_*.wav")))
    return [Take(who, int(k), speech.read_audio(file), digit) for file, digit, who, k in named if int(k) < 20]


def columns(takes):
    return [take.audio for take in takes], [take.digit for take in takes]


def recognizers(takes, steps):
    """The plain HMM, then each network once it has been trained on that HMM's alignments."""
    yield (plain := speech.train(*columns(takes)))
    for mixer in MIXERS.values():
        torch.manual_seed(0)
        network = StateClassifier(mixer(), plain.n_states)
        yield speech.train_hybrid(plain, *columns(takes), network, steps=steps, learning_rate=0.01)


def draw(sizes, accuracies):
    """`accuracies` is (sizes, models, tests)."""
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    for ax, title, own in zip(figure.subplots(1, 2, sharey=True), TESTS, np.moveaxis(accuracies, 2, 0)):
        ax.plot(sizes[::-1], 100 * own[::-1], "o-", label=["plain HMM", *MIXERS])
        ax.set(title=title, xlabel="training set: speakers x takes of each digit", ylabel="accuracy, %")
        ax.label_outer()
    figure.axes[0].legend()
    figure.savefig("neural_emissions.png", dpi=85)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recordings", type=Path)
    parser.add_argument("--steps", type=int, default=500, help="how many updates each network gets")
    arguments = parser.parse_args()
    takes = read(arguments.recordings)
    if len({take.speaker for take in takes}) < 2:
        parser.error("the folder needs files named DIGIT_SPEAKER_INDEX.wav, by two speakers or more")
    *known, stranger = sorted({take.speaker for take in takes})
    print(f"Accuracy on {' / on '.join(TESTS)}.\n")
    print("| speakers x takes of each digit | plain HMM | " + " | ".join(MIXERS) + " |\n" + "|---" * 5 + "|")
    sizes, accuracies = [], []
    for speakers, count in [(known, 15), (known, 3), (known, 1), (known[:1], 1)]:
        own = [take for take in takes if take.speaker in speakers]
        tests = [take for take in own if take.number < 5], [take for take in takes if take.speaker == stranger]
        models = recognizers([take for take in own if 5 <= take.number < 5 + count], arguments.steps)
        sizes.append(f"{len(speakers)} x {count}")
        accuracies.append([[model.evaluate(*columns(test)).accuracy for test in tests] for model in models])
        cells = (f"{seen:.1%} / {unseen:.1%}" for seen, unseen in accuracies[-1])
        print(f"| {sizes[-1]} | {' | '.join(cells)} |", flush=True)
    draw(sizes, np.array(accuracies))


if __name__ == "__main__":
    main()
