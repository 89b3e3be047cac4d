import gzip
import io
import os
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hidmark as hm
from hidmark.apps import genes
from hidmark.apps.genes import reading

SeqIO = pytest.importorskip("Bio.SeqIO")
NAMES = st.text("ab;=%,>#é|.", min_size=1, max_size=5)


@given(st.dictionaries(NAMES, st.text("ACGTNacgt", min_size=1), min_size=1), st.sampled_from(["\n", "\r\n", "\r"]))
def test_fasta_is_read_as_biopython_reads_it(tmp_path, contigs, newline):
    text = "".join(f">{name} a title\n{dna[:7]}\n\n{dna[7:]} \n" for name, dna in contigs.items())
    (tmp_path / "g").write_bytes(gzip.compress(text.replace("\n", newline).encode("utf-8-sig")))
    expected = {record.id: bytes(record.seq.upper()) for record in SeqIO.parse(io.StringIO(text), "fasta")}
    assert genes.read_genome(tmp_path / "g").contigs == expected


@given(st.lists(st.text("\n/a", max_size=4)), st.sampled_from([b"\n", b"\n/", b"\n//"]))
def test_blocks_split_as_their_whole_would(texts, separator):
    blocks = [text.encode() for text in texts]
    assert list(reading.split_blocks(blocks, separator, "")) == b"".join(blocks).split(separator)


def test_a_name_repeated_far_apart_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(reading._Names, "_MOST_RECENT", 3)
    text = "".join(f">{name}\nACGT\n" for name in range(20))
    for name in range(20):
        (tmp_path / "g").write_text(f"{text}>{name}\nA\n")
        with pytest.raises(hm.FormatError, match=f"two sequences named '{name}'"):
            genes.read_genome(tmp_path / "g")


def test_the_limit_is_for_one_contig(monkeypatch):
    monkeypatch.setattr("hidmark.apps.genes.genome.LARGEST", 10)
    assert genes.Genome({"a": "A" * 10, "b": "A" * 10}).n_bases == 20
    with pytest.raises(hm.DataError, match="b is over the limit"):
        genes.Genome({"a": "A", "b": "A" * 11})


@pytest.mark.parametrize(
    ("title", "circular"),
    [
        ("length=9 depth=1.00x circular=true", True),
        ("[topology=circular] [gcode=11]", True),
        ("len=9 suggestCircular=yes", True),
        ("len=9 suggestCircular=no", False),
        ("circular=false", False),
        ("noncircular=true", False),
        ("Bacillus circularis", False),
    ],
)
def test_a_header_can_say_circular(tmp_path, title, circular):
    (tmp_path / "g").write_text(f">a {title}\nACGT\n>b\nACGT\n")
    assert genes.read_genome(tmp_path / "g").circular == ({"a"} if circular else set())


def test_genbank_features_across_the_origin_and_out_of_phase(tmp_path):
    features = {
        "join(55..60,1..3)": "",
        "complement(join(58..60,1..6))": "/transl_table=25",
        "<2..12": "/codon_start=3",
        "complement(20..>29)": "/codon_start=2",
        "join(10..15,20..25)": "",
        "30..35": "/pseudo",
    }
    rows = "".join(f"     CDS             {place}\n" + f"{'':21}{tag}\n" * bool(tag) for place, tag in features.items())
    locus = f"LOCUS       a{'':25}60 bp    DNA     circular BCT 01-JAN-2020"
    (tmp_path / "g").write_text(
        f"{locus}\nFEATURES             Location/Qualifiers\n{rows}ORIGIN\n        1 {'acgtacgtac ' * 6}\n//\n"
    )
    assert genes.read_genome(tmp_path / "g").circular == {"a"}
    assert genes.read_annotation(tmp_path / "g") == [
        genes.Gene("a", 55, 63, "+"),
        genes.Gene("a", 58, 66, "-", code=25),
        genes.Gene("a", 4, 12, "+", partial_left=True),
        genes.Gene("a", 20, 28, "-", partial_right=True),
    ]


def test_gff_dialects(tmp_path):
    rows = [
        "10 99 + 0 ID=bakta;pseudo=True",
        "10 99 + 0 ID=bare;pseudo",
        "1 92 + 2 ID=ncbi;partial=true;start_range=.,1;transl_table=25",
        "101 191 - 1 ID=reverse",
        "201 290 + 0 ID=1_1;partial=10",
        "301 390 - 0 ID=1_2;partial=01;transl_table=1",
    ]
    lines = ["c\tx\tCDS\t{}\t{}\t.\t{}\t{}\t{}".format(*row.split()) for row in rows]
    lines.insert(4, "# Model Data: version=Prodigal.v2.6.3;run_type=Single;gc_cont=31.69;transl_table=4;uses_sd=0")
    (tmp_path / "g").write_text("\n".join(lines))
    assert genes.read_annotation(tmp_path / "g") == [
        genes.Gene("c", 3, 92, "+", partial_left=True, code=25),
        genes.Gene("c", 101, 190, "-", partial_right=True),
        genes.Gene("c", 201, 290, "+", partial_left=True, code=4),
        genes.Gene("c", 301, 390, "-", partial_right=True),
    ]


def test_headers_are_in_prodigals_form(mirror):
    unit = "CCAGGAGGCCCCCCC" + "GTGGCCAAATAA"
    genome, stream = genes.Genome({"a": "AAA", "b": unit + mirror(unit)}), io.StringIO()
    found = [
        genes.Gene("b", 16, 27, "+"),
        genes.Gene("b", 28, 39, "-"),
        genes.Gene("b", 28, 36, "-", partial_right=True),
    ]
    genes.write_fasta(found, genome, stream, proteins=True)
    whole = "partial=00;start_type=GTG;rbs_motif=AGGAGG;rbs_spacer=7bp;gc_cont=0.417\nMAK\n"
    cut = "partial=01;start_type=Edge;rbs_motif=None;rbs_spacer=None;gc_cont=0.333\nAK\n"
    assert stream.getvalue() == (
        f">b_1 # 16 # 27 # 1 # ID=2_1;{whole}>b_2 # 28 # 39 # -1 # ID=2_2;{whole}>b_3 # 28 # 36 # -1 # ID=2_3;{cut}"
    )


def test_prodigals_flags(run, simulated):
    Path("g.fna").write_text(f">a\n{simulated[0][500:9000]}\n")
    long = run(
        "genes", "find", "g.fna", "--mode", "meta", "--closed", "--code", 4, "--proteins", "p", "--sequences", "s"
    )
    short = run(
        "genes", "find", *["-p", "meta", "-q", "-c", "-m", "-f", "gff", "-g", 4, "-a", "a", "-d", "d", "-i", "g.fna"]
    )
    assert (short.status, short.out, short.err) == (0, long.out, "")
    assert (Path("a").read_text(), Path("d").read_text()) == (Path("p").read_text(), Path("s").read_text())
    assert set(re.findall(r"transl_table=\d+|partial", short.out)) == {"transl_table=4"}


def test_a_gene_across_the_origin_is_written_as_gff3_prescribes(run, simulated):
    dna, known = simulated
    gene, origin = known[3], known[3].start + 100
    Path("g.fna").write_text(f">a\n{dna[origin:]}{dna[:origin]}\n")
    gff = run("genes", "find", "g.fna", "--circular", "-d", "s.ffn").out
    assert f"a\thidmark\tregion\t1\t{len(dna)}\t.\t+\t.\tID=a:1..{len(dna)};Is_circular=true\n" in gff
    assert gff.splitlines()[-1].split("\t")[3:5] == [str(end + len(dna) - origin) for end in gene[1:3]]
    with open("s.ffn") as stream:
        assert list(SeqIO.parse(stream, "fasta"))[-1].seq == gene.dna(genes.Genome(dna))
    Path("g.gff3").write_text(f"{gff}##FASTA\n{Path('g.fna').read_text()}")
    assert run("genes", "find", "g.gff3").out == gff


@given(NAMES, st.sampled_from("+-"), st.booleans(), st.booleans(), st.sampled_from([4, 11, 15, 25]))
def test_gff_comes_back(tmp_path, name, strand, left, right, code):
    written = [genes.Gene(name, 2, 10, strand, 1.0, 1.0, left, right, code)]
    with (tmp_path / "g").open("w") as stream:
        genes.write_gff(written, genes.Genome({name: "A" * 12}), stream)
    assert genes.read_annotation(tmp_path / "g") == written


@given(st.text("ACGT>\t\n #19+-CDS;=", max_size=60))
def test_any_text_is_read_or_refused(tmp_path, text):
    (tmp_path / "g").write_text(text)
    for read, kind in ((genes.read_genome, genes.Genome), (genes.read_annotation, list)):
        try:
            assert isinstance(read(tmp_path / "g"), kind)
        except hm.HMMError as error:
            assert str(tmp_path / "g") in str(error)


def test_genbank_and_gff_annotations(data):
    folder = data / "genes"
    assert genes.read_genome(folder / "lambda_NC_001416.gbk").contigs == (
        genes.read_genome(folder / "lambda_NC_001416.fna").contigs
    )
    for name in ("lambda_NC_001416.gbk", "mgenitalium_G37.gff3.gz"):
        rows = (folder / f"{name.split('.')[0]}.cds.csv").read_text().split()[1:]
        assert sorted(",".join(map(str, gene[:4])) for gene in genes.read_annotation(folder / name)) == sorted(rows)


@pytest.mark.parametrize("code", [4, 11, 15, 25])
def test_the_commands(run, simulator, code):
    dna, known = simulator(0.4, code)
    Path("g.fna").write_text(f">sequence\n{dna}\n")
    with open("known.gff3", "w") as stream:
        genes.write_gff(known, genes.Genome(dna), stream)
    assert run("genes", "find", "g.fna", "-o", "g.gff3", "--proteins", "p.faa", "--sequences", "s.ffn").status == 0
    assert run("genes", "evaluate", "g.gff3", "known.gff3", "--json").json["f1"] > 0.97
    with open("p.faa") as proteins, open("s.ffn") as sequences:
        pairs = list(zip(SeqIO.parse(proteins, "fasta"), SeqIO.parse(sequences, "fasta"), strict=True))
    assert len(pairs) == len(genes.read_annotation("g.gff3"))
    for protein, gene in pairs:
        assert protein.description == gene.description
        assert "partial=00" not in gene.description or protein.seq == gene.seq.translate(code, cds=True)
    assert run("genes", "train", "g.fna", "--code", code, "-o", "model.json").status == 0
    assert run("genes", "find", "g.fna", "--model", "model.json").out == Path("g.gff3").read_text()
    assert run("genes", "train", "g.fna", "--annotation", "known.gff3", "-o", "model.json").status == 0
    assert (
        "trained with genetic code"
        in run("genes", "find", "g.fna", "--model", "model.json", "--code", 4 if code == 11 else 11).err
    )


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (">a\nACGT\n", ["--mode", "single"], "--mode meta"),
        (">a\nACGT\n", ["-i", "g.fna"], "once"),
        (">a\nACGT\n", ["-f", "gbk"], "gff"),
        (">a\n" + "N" * 30_000, [], "0 known bases"),
        (">a\n" + "MKVLAAGIEQFPW" * 9 + "*", [], "protein"),
        (">a\nAC?T\n", [], "'?' at position 3"),
        (">a\nAC\n>a\nGT\n", [], "two sequences named"),
        ("ACGT\n", [], "neither FASTA"),
        (">a\n", [], "no sequence"),
        ("LOCUS       a\nORIGIN\n 1 acgt\n", [], "cut short"),
        (">a\n" + "ACGT" * 9000, ["--code", 2], "must be 11"),
        (">a\nACGT\n", ["--proteins", "g.fna"], "is an input"),
        (">a\nACGT\n", ["--proteins", "x", "-o", "./x"], "different file"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_bad_input(run, text, options, message):
    Path("g.fna").write_text(text)
    outcome = run("genes", "find", "g.fna", *options)
    assert (outcome.status, message in outcome.err, outcome.out) == (2, True, ""), outcome.err


@pytest.mark.parametrize("length", ["##sequence-region p 1 1000", "p\t.\tregion\t1\t1000\t.\t+\t.\tIs_circular=true"])
def test_a_stop_codon_matches_on_either_side_of_the_origin(run, length):
    Path("across.gff").write_text(f"{length}\np\t.\tCDS\t971\t1330\t.\t+\t0\tID=a\n")
    Path("after.gff").write_text("p\t.\tCDS\t31\t330\t.\t+\t0\tID=a\n")
    for files in (("across.gff", "after.gff"), ("after.gff", "across.gff")):
        result = run("genes", "evaluate", *files, "--json").json
        assert (result["f1"], result["both_ends"]) == (1, 0)


def test_genbank_gives_the_length_that_wraps_a_stop_codon(tmp_path):
    (tmp_path / "p.gbk").write_text(
        "LOCUS       p                       1000 bp    DNA     circular BCT 01-JAN-2020\n"
        "FEATURES             Location/Qualifiers\n     CDS             31..330\n"
        f"ORIGIN\n        1 {'a' * 1000}\n//\n"
    )
    assert genes.evaluate([genes.Gene("p", 971, 1330, "+")], genes.read_annotation(tmp_path / "p.gbk")).f1 == 1


def test_several_outputs_may_be_thrown_away(run):
    Path("a.fna").write_text(">a\nATGA\n")
    assert run("genes", "find", "a.fna", "-o", os.devnull, "-d", os.devnull).status == 0


def test_files_joined_without_a_line_break_are_named_as_the_cause(run):
    Path("a.fna").write_text(">a\nATGA>b\nATGA\n")
    assert "joined with no line break" in run("genes", "find", "a.fna").err
