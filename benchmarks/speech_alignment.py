"""Alignment with a pretrained network, against marked times: python -m benchmarks.speech_alignment FOLDER [hour]

FOLDER holds 80 sentences of the TIMIT sample in NLTK's data, as audio files with: transcripts.csv (file, speaker, text,
as_written), words.csv (file, word, start, end), and words.dict, their entries in the CMU Pronouncing Dictionary.
With `hour`, they are joined into one long recording instead.
"""

import csv
import hashlib
import itertools
import resource
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.timing import print_header, print_row
from hidmark.apps import speech

MODEL, RATE = "hf:facebook/wav2vec2-base-960h", 16_000
#: The aligner's constants were chosen on these speakers, so only the others are scored.
TUNING_SPEAKERS = {"fvmh0", "mcpm0", "faem0", "marc0"}


def remember(network):
    """Have the network hear each window once. Return a list of the processor seconds that each took."""
    compute, known, seconds = network.log_probs, {}, []

    def log_probs(samples):
        began, key = time.process_time(), hashlib.sha1(samples).digest()
        if key not in known:
            known[key] = compute(samples)
            seconds.append(time.process_time() - began)
        return known[key]

    network.log_probs = log_probs
    return seconds


def read_sentences(folder):
    with open(folder / "transcripts.csv") as transcripts, open(folder / "words.csv") as words:
        rows, marks = list(csv.DictReader(transcripts)), list(csv.DictReader(words))
    for row in rows:
        row["times"] = np.array([(mark["start"], mark["end"]) for mark in marks if mark["file"] == row["file"]], float)
        row["file"] = folder / row["file"]
    return rows


def times_of(alignments):
    return np.array([word[1:] for alignment in alignments for word in alignment.words])


def print_errors(name, found, marked, *more):
    errors = 1000 * np.abs(found - marked)
    print_row(name, f"{errors.mean():.1f}", f"{(errors <= 50).mean():.1%}", f"{errors.max():.0f}", *more)


def pocketsphinx_times(files, texts, lexicon):
    from pocketsphinx import Decoder

    decoder, times = Decoder(samprate=RATE, dict=str(lexicon), lm=None, bestpath=False, loglevel="FATAL"), []
    for file, text in zip(files, texts):
        decoder.set_align_text(text)
        decoder.start_utt()
        decoder.process_raw(soundfile.read(file, dtype="int16")[0].tobytes(), full_utt=True)
        decoder.end_utt()
        words = [part for part in decoder.seg() if part.word[0] not in "<[("]
        times += [(word.start_frame / 100, (word.end_frame + 1) / 100) for word in words]
    return np.array(times)


def compare_sentences(model, network_seconds, rows, lexicon):
    files, texts, written = ([row[name] for row in rows] for name in ("file", "text", "as_written"))
    marked, listed = np.concatenate([row["times"] for row in rows]), model.with_lexicon(lexicon)
    model.align_all(files, texts)  # runs the network, and loads the kernels
    print_header(f"{len(rows)} sentences", "mean error, ms", "within 50 ms", "worst, ms", "processor, s")
    for name, call in {
        "a manifest": lambda: times_of(model.align_all(files, texts)),
        "a manifest, with a lexicon": lambda: times_of(listed.align_all(files, texts)),
        "each sentence alone": lambda: times_of(map(model.align, files, texts)),
        "each sentence alone, with a lexicon": lambda: times_of(map(listed.align, files, texts)),
        "pocketsphinx, with the lexicon": lambda: pocketsphinx_times(files, texts, lexicon),
    }.items():
        began, found = time.process_time(), call()
        print_errors(name, found, marked, f"{time.process_time() - began:.2f}")
    print(f"\nOur times leave out the network's {sum(network_seconds):.1f} s.")

    swaps = [(file, written[(k + shift) % len(rows)]) for shift in range(1, 6) for k, file in enumerate(files)]
    with warnings.catch_warnings(action="ignore"):
        for name, pairs in (("right", zip(files, written)), ("swapped", swaps)):
            reported = [bool(alignment.mismatches) for alignment in model.align_all(*zip(*pairs))]
            print(f"Of {len(reported)} {name} transcripts, {sum(reported)} are reported.")


def interlude(kind, rng):
    """Digital silence, hiss, or chords."""
    size = int(rng.uniform(0.2, 1.5) * RATE)
    if kind < 2:
        return kind * rng.normal(0, 10 ** rng.uniform(-4, -2.7), size)
    t, chords = np.arange(RATE // 4) / RATE, 220 * 2 ** (rng.integers(0, 24, (1 + size // 3000, 3, 1)) / 12)
    notes = sum(np.sin(2 * np.pi * chords * harmonic * t) / harmonic for harmonic in (1, 2, 3, 4))
    return 0.01 * (notes.sum(axis=1) * np.exp(-5 * t)).ravel()


def record_an_hour(path, rows):
    """Every 20th sentence is left out of the transcript, and so are two minutes in the middle."""
    rng, texts, marked = np.random.default_rng(0), [], []
    with soundfile.SoundFile(path, "w", RATE, 1) as sound:
        for k, row in enumerate(itertools.cycle(rows)):
            if (now := sound.frames / RATE) >= 3600:
                return " ".join(texts), np.concatenate(marked)
            if k % 20 != 7 and not 1800 < now < 1920:
                texts.append(row["text"])
                marked.append(row["times"] + now)
            sound.write(np.concatenate([soundfile.read(row["file"])[0], interlude(k % 3, rng)]))


def compare_an_hour(model, network_seconds, rows, lexicon):
    with tempfile.TemporaryDirectory() as folder:
        text, marked = record_an_hour(path := Path(folder, "hour.flac"), rows)
        print_header(f"an hour, {len(marked):,} words", "mean error, ms", "within 50 ms", "worst, ms", "processor, s")
        for name, aligner in (("no lexicon", model), ("with a lexicon", model.with_lexicon(lexicon))):
            began = time.process_time() - sum(network_seconds)
            found = times_of([aligner.align(path, text)])
            print_errors(name, found, marked, f"{time.process_time() - sum(network_seconds) - began:.1f}")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"\nThe times leave out the network's {sum(network_seconds):.0f} s. Peak memory was {peak:.2f} GB.")


def main():
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    folder, model = Path(sys.argv[1]), speech.load(MODEL)
    rows = [row for row in read_sentences(folder) if row["speaker"] not in TUNING_SPEAKERS]
    compare = compare_an_hour if sys.argv[2:] == ["hour"] else compare_sentences
    compare(model, remember(model.network), rows, folder / "words.dict")


if __name__ == "__main__":
    main()
