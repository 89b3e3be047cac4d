"""The whole `genes find` command beside pyrodigal's: python -m benchmarks.genes_speed [--gigabase] FOLDER...

The folders are those of benchmarks/genes.py. Both programs have two threads, and write GFF and proteins.
With --gigabase, only hidmark runs, on a gigabase of contigs.
"""

import os
import subprocess
import sys
import tempfile
from itertools import cycle
from pathlib import Path

import numpy as np

from benchmarks.genes import SMALL, read_organisms
from benchmarks.timing import milliseconds, print_header, print_row
from hidmark.apps import genes

# Linux gives a child its parent's peak memory to start from, so a small process starts and times the command.
MEASURE = (
    "import resource, subprocess, sys, time; began = time.perf_counter(); subprocess.run(sys.argv[1:], check=True);"
    "print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def measure(module, *arguments):
    """The time in seconds, and the peak memory in MB."""
    command = [sys.executable, "-c", MEASURE, sys.executable, "-m", module, *map(str, arguments)]
    seconds, peak = subprocess.run(command, check=True, capture_output=True).stdout.split()
    return float(seconds), int(peak) >> (20 if sys.platform == "darwin" else 10)


def ours(path, scratch):
    return measure("hidmark", "genes", "find", path, "-o", scratch / "ours.gff", "-a", scratch / "ours.faa")


def compare(name, path, n_bases, peer_options, scratch):
    peer = ("-i", path, "-j", 2, *peer_options, "-o", scratch / "theirs.gff", "-a", scratch / "theirs.faa")
    runs = [(ours(path, scratch), measure("pyrodigal", *peer)) for _ in range(3 if n_bases < 10**7 else 2)]
    (seconds, peak), (theirs, their_peak) = map(min, zip(*runs))
    agreement = genes.evaluate(*(genes.read_annotation(scratch / f"{who}.gff") for who in ("ours", "theirs"))).f1
    times = (milliseconds(theirs), milliseconds(seconds), f"{theirs / seconds:.1f}x")
    print_row(name, peer_options[1], f"{n_bases / 1e6:.2f}", *times, their_peak, peak, f"{agreement:.0%}")


def write_mixture(organisms, n_bases, path):
    """Contigs of 500 to 5,000 bases from random places, of each organism in turn."""
    rng, written = np.random.default_rng(0), 0
    sources = cycle([max(organism.genome.contigs.values(), key=len) for organism in organisms])
    with path.open("wb") as stream:
        while written < n_bases:
            bases, length = next(sources), int(rng.integers(500, 5001))
            first = rng.integers(len(bases) - length)
            stream.write(b">contig_%d\n%s\n" % (written, bases[first : first + length]))
            written += length


def main(folders, gigabase, scratch):
    organisms, mixture = list(read_organisms(folders)), scratch / "mixture.fna"
    large = [organism for organism in organisms if organism.genome.n_bases > SMALL]
    if gigabase:
        write_mixture(large, 10**9, mixture)
        print("A gigabase takes {:.0f} s and {} MB.".format(*ours(mixture, scratch)))
        return
    print_header(
        "input", "mode", "Mb", "pyrodigal, ms", "hidmark, ms", "ratio", "pyrodigal, MB", "hidmark, MB", "agreement"
    )
    for name, path, genome, _, code in (organism for organism in organisms if organism.known):
        compare(name, path, genome.n_bases, ("-p", "single" if genome.n_bases > SMALL else "meta", "-g", code), scratch)
    for n_bases in (10**6, 3 * 10**6, 10**7):
        write_mixture(large, n_bases, mixture)
        compare("mixture", mixture, n_bases, ("-p", "meta"), scratch)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        # An installed package has its bytecode, which a checkout may lack.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ.update(PYTHONPYCACHEPREFIX=temporary, HIDMARK_THREADS="2")
        main([word for word in sys.argv[1:] if word != "--gigabase"], "--gigabase" in sys.argv, Path(temporary))
