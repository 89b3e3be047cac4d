"""Profile searches beside pyhmmer: python -m benchmarks.profile_search [DATA_FOLDER]

The folder's `profiles` holds HMMER's tutorial files, Pfam profiles and a proteome, as docs/profiles.md describes.
In the library rows both sides have their sequences in memory and their profiles prepared, and pyhmmer runs in
whichever of its modes is fastest. The command rows start a fresh process, which reads the files and writes two tables.
"""

import gzip
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pyhmmer

from benchmarks.timing import best_time, milliseconds, print_header, print_row
from hidmark.apps import profile
from hidmark.runtime.threads import thread_count

AMINO = pyhmmer.easel.Alphabet.amino()
PEER_COMMAND = """
import sys, pyhmmer
verb, hmms, fasta, table, domains, cpus = sys.argv[1:]
sequences = pyhmmer.easel.SequenceFile(fasta, digital=True, alphabet=pyhmmer.easel.Alphabet.amino()).read_block()
profiles = pyhmmer.plan7.HMMFile(hmms)
search = getattr(pyhmmer, "hmm" + verb)
inputs = (sequences, profiles) if verb == "scan" else (profiles, sequences)
with open(table, "wb") as first, open(domains, "wb") as second:
    for count, hits in enumerate(search(*inputs, cpus=int(cpus))):
        hits.write(first, format="targets", header=not count)
        hits.write(second, format="domains", header=not count)
"""


def stretch(alignments, width, name):
    """A profile from the first `width` columns of some families laid end to end."""
    depth = min(len(alignment.rows) for alignment in alignments)
    rows = {str(k): "".join(alignment.rows[k].residues for alignment in alignments)[:width] for k in range(depth)}
    return profile.build(rows, name)


def peer_profiles(path):
    return [hmm.to_profile(pyhmmer.plan7.Background(AMINO)).to_optimized() for hmm in pyhmmer.plan7.HMMFile(path)]


def peer_sequences(path, alphabet=AMINO):
    return pyhmmer.easel.SequenceFile(path, digital=True, alphabet=alphabet).read_block()


def peer_modes(verb, profiles, sequences, threads):
    """Calls that each give a list of results."""
    pipeline = pyhmmer.plan7.Pipeline(AMINO)
    library = pyhmmer.plan7.OptimizedProfileBlock(AMINO, profiles)
    step, queries, targets = (
        (pipeline.scan_seq, sequences, library) if verb == "scan" else (pipeline.search_hmm, profiles, sequences)
    )

    def on_one_thread():
        return [pipeline.clear() or step(query, targets) for query in queries]

    threaded = pyhmmer.hmmscan if verb == "scan" else pyhmmer.hmmsearch
    return [on_one_thread] + [lambda: list(threaded(queries, targets, cpus=threads))] * (threads > 1)


def report(label, threads, peer, ours):
    print_row(label, threads, milliseconds(peer), milliseconds(ours), f"{peer / ours:.1f}x")


def check_same(theirs, ours):
    assert theirs.keys() == ours.keys(), theirs.keys() ^ ours.keys()
    assert all(abs(theirs[key] - ours[key]) <= 0.11 for key in theirs)


def compare_library(label, verb, hmms, fasta, counts):
    profiles, database = profile.Library(hmms), profile.Database(fasta)
    prepared, sequences = peer_profiles(hmms), peer_sequences(fasta)
    for threads in counts:

        def ours(threads=threads):
            return list(getattr(profile, verb)(profiles, database, threads=threads))

        modes = peer_modes(verb, prepared, sequences, threads)
        theirs = {(k, hit.name): hit.score for k, hits in enumerate(modes[-1]()) for hit in hits.reported}
        check_same(theirs, {(k, hit.name): hit.score for k, hits in enumerate(ours()) for hit in hits})
        report(label, threads, min(best_time(mode, 0.1, 1) for mode in modes), best_time(ours, 0.1, 1))


def compare_dna(folder):
    hmm, target = folder / "tutorial/MADE1.hmm", folder / "tutorial/dna_target.fa"
    theirs, sequences = pyhmmer.plan7.HMMFile(hmm).read(), peer_sequences(target, pyhmmer.easel.Alphabet.dna())
    ours, database = next(profile.read_profiles(hmm)), profile.Database(target)
    calls = (
        lambda: next(pyhmmer.nhmmer(theirs, sequences, cpus=1))[0].best_domain.alignment.target_from,
        lambda: next(profile.search(ours, database, threads=1))[0].best_domain.ali_from,
    )
    assert calls[0]() == calls[1]()
    report("search, MADE1 (DNA, 80 nodes), both strands of 330 kb", 1, *(best_time(call, 0.1) for call in calls))


def table_scores(path):
    rows = [line.split() for line in path.read_text().splitlines() if not line.startswith("#")]
    return {(row[0], row[2]): float(row[5]) for row in rows}


def compare_command(label, verb, hmms, fasta, scratch, threads):
    tables = [scratch / name for name in ("peer.tbl", "peer.dom", "our.tbl", "our.dom")]
    peer = [sys.executable, "-c", PEER_COMMAND, verb, hmms, fasta, *tables[:2], str(threads)]
    # Both sides keep their bytecode, as they do after `pip install`.
    settings = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(scratch / "bytecode")}
    flags = ["--cpu", str(threads), "-o", "/dev/null", "--tblout", tables[2], "--domtblout", tables[3]]
    ours = [sys.executable, "-m", "hidmark", "profile", verb, *flags, hmms, fasta]
    times = [
        best_time(lambda words=words: subprocess.run(words, check=True, env=settings), 0, 2) for words in (peer, ours)
    ]
    check_same(table_scores(tables[0]), table_scores(tables[2]))
    report(f"whole `{verb}` command, {label}", threads, *times)


def main(folder, scratch):
    proteome, globins = next(folder.glob("*.faa.gz")), folder / "tutorial/globins45.fa"
    real = [one for path in sorted(folder.glob("*/*.hmm")) for one in profile.read_profiles(path)]
    real = [one for one in real if one.alphabet == "amino"]
    families = [next(profile.read_alignments(folder / name)) for name in ("pfam/LuxC.sto", "tutorial/Pkinase.sto")]
    made = [stretch(families[1:], 30, "short"), stretch(families * 2, 10_000, "long")]
    counts = sorted({1, thread_count()})
    print_header("task", "threads", "pyhmmer, ms", "hidmark, ms", "speed-up")
    for one in sorted(real + made, key=len):
        profile.write_profiles(one, path := scratch / f"{one.name}.hmm")
        compare_library(f"search, {one.name} ({len(one)} nodes), proteome", "search", path, proteome, counts)
    compare_library("search, globins4, 45 globins (all hit)", "search", scratch / "globins4.hmm", globins, [1])
    compare_dna(folder)
    hundred = [real[k % len(real)].replace(name=f"copy{k}") for k in range(100)]
    profile.write_profiles(hundred, library := scratch / "hundred.hmm")
    profile.write_profiles([one for one in hundred if len(one) != 149] * 5, unrelated := scratch / "unrelated.hmm")
    compare_library("scan, 430 profiles, one protein (no hits)", "scan", unrelated, folder / "tutorial/HBB_HUMAN", [1])
    compare_library("scan, 100 profiles, one protein (14 hits)", "scan", library, folder / "tutorial/HBB_HUMAN", [1])
    compare_library("scan, 100 profiles, proteome", "scan", library, proteome, counts[-1:])
    for verb, threads in [("search", threads) for threads in counts] + [("scan", counts[-1])]:
        compare_command("100 profiles, proteome", verb, library, proteome, scratch, threads)
    text = gzip.decompress(proteome.read_bytes())
    (large := scratch / "large.fa").write_bytes(b"".join(text.replace(b">", b">%d." % k) for k in range(100)))
    compare_command("Pkinase, 100 proteomes", "search", scratch / "Pkinase.hmm", large, scratch, counts[-1])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else "../shared/data") / "profiles", Path(temporary))
