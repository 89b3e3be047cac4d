"""Writing HMMER's four pressed files: profiles (.h3m), an index (.h3i), the first filter (.h3f) and the rest (.h3p).

The last two hold scores striped for HMMER's 16-byte vectors, set up for a target of 400 residues.
"""

import contextlib
import math
import os
import struct

import numpy as np

from hidmark.apps.profile import binary, pressed
from hidmark.apps.profile.hmmfile import read_profiles
from hidmark.apps.profile.kernels.layout import (
    BYTE_BASE,
    BYTE_SCALE,
    DD,
    DM,
    ENTER,
    II,
    IM,
    MD,
    MI,
    MM,
    WORD_BASE,
    WORD_SCALE,
)
from hidmark.apps.profile.model import Profile
from hidmark.apps.profile.pressed import VECTOR_BYTES, count_vectors
from hidmark.apps.profile.scoring import entry_cost
from hidmark.arrays import AnyArray, FloatArray
from hidmark.errors import DataError, HMMError, argument
from hidmark.runtime import progress
from hidmark.runtime.files import PathLike, replacing

_LENGTH = 400
_LEAVE = 3 / (_LENGTH + 3)
#: The chances of moving on and of looping, for the states E, N, J and C.
_FLANKS = np.array([[0.5, 0.5], *[[_LEAVE, 1 - _LEAVE]] * 3])
_MULTIHIT_LOCAL = 1


def press(path: PathLike, *, force: bool = False) -> int:
    """Write the pressed files beside a file of profiles, and return how many it has. `force` replaces old ones."""
    names = [f"{path}{suffix}" for suffix in pressed.SUFFIXES]
    if str(path) == "-":
        raise HMMError("Pressed files are named after their library, so it cannot be standard input.")
    if not force and (old := next(filter(os.path.exists, names), None)):
        raise HMMError(f"{old} exists already. Replace it with {argument('force', True)}.")
    offsets: dict[str, int] = {}
    accessions: dict[str, str] = {}
    with contextlib.ExitStack() as stack, progress.task("Pressing profiles") as advance:
        drafts = [stack.enter_context(replacing(name)) for name in names]
        models, index, filters, rest = (stack.enter_context(open(draft, "wb")) for draft in drafts)
        alphabet = None
        for profile in read_profiles(path):
            alphabet = alphabet or profile.alphabet
            _check_addition(path, profile, alphabet, offsets, accessions)
            offsets[profile.name] = models.tell()
            accessions |= {profile.accession: profile.name} if profile.accession else {}
            filters.write(_filter_record(profile, models.tell(), filters.tell(), rest.tell()))
            models.write(binary.record_bytes(profile))
            rest.write(_rest_record(profile))
            advance(1)
        index.write(_index(os.path.basename(path), offsets, accessions))
    return len(offsets)


def _check_addition(
    path: PathLike, profile: Profile, alphabet: str, names: dict[str, int], accessions: dict[str, str]
) -> None:
    if profile.alphabet != alphabet:
        raise DataError(f"{path} begins with {alphabet} profiles, but {profile.name} is {profile.alphabet}.")
    for key, known in ((profile.name, names), (profile.accession, accessions)):
        if key in known:
            raise DataError(f"{path} has two profiles called {key}, but an index needs each name and accession once.")


def _striped(values: FloatArray, lanes: int) -> FloatArray:
    """From (nodes, columns) log weights to (columns, stripes, lanes)."""
    padded = np.full((lanes * count_vectors(len(values), lanes), values.shape[1]), -np.inf)
    padded[: len(values)] = values
    return padded.reshape(lanes, -1, values.shape[1]).T


def _emissions(profile: Profile, lanes: int) -> FloatArray:
    alphabet = profile.residues
    scores = np.full((len(profile), alphabet.n_file_codes), -np.inf)
    scores[:, alphabet.file_codes] = profile.scoring.scores[:, : len(alphabet.file_codes)]
    return _striped(scores, lanes)


def _moves(profile: Profile, lanes: int) -> FloatArray:
    """For each stripe the four moves into a match state and three out of it; then every stripe's DD."""
    moves = profile.scoring.moves
    arriving = np.vstack([np.full(3, -np.inf), moves[:-1, [MM, IM, DM]]])
    striped = _striped(np.column_stack([moves[:, ENTER], arriving, moves[:, [MD, MI, II, DD]]]), lanes)
    return np.vstack([striped[:7].transpose(1, 0, 2).reshape(-1, lanes), striped[7]])


def _words(scores: FloatArray) -> AnyArray:
    return np.rint(scores * WORD_SCALE).clip(-32768, 32767).astype("<i2")


def _opening(magic: bytes, profile: Profile) -> bytes:
    name = profile.name.encode()
    return pressed.OPENING.pack(magic, len(profile), binary.alphabet_number(profile.residues), len(name)) + name + b"\0"


def _filter_record(profile: Profile, *offsets: int) -> bytes:
    bias = profile.scoring.byte_bias
    costs = (bias - np.rint(_emissions(profile, VECTOR_BYTES) * BYTE_SCALE)).clip(0, 255)
    stripes = np.arange(costs.shape[1] + pressed.REPEATED_VECTORS) % costs.shape[1]
    signed = np.minimum(costs - bias, 127).astype(np.int8)[:, stripes]
    tolls = -int(entry_cost(len(profile))), *(-round(BYTE_SCALE * math.log(chance)) for chance in (0.5, _LEAVE))
    limits = pressed.LIMITS.pack(profile.max_length or -1, *tolls, BYTE_SCALE, BYTE_BASE, bias)
    composition = np.zeros(20)
    composition[: profile.residues.size] = 0 if profile.composition is None else profile.composition
    closing = binary.statistics_bytes(profile), struct.pack("<3q", *offsets), binary.floats(composition)
    scores = signed.tobytes(), costs.astype(np.uint8).tobytes()
    return b"".join([_opening(pressed.FILTER_MAGIC, profile), limits, *scores, *closing, pressed.FILTER_MAGIC])


def _rest_record(profile: Profile) -> bytes:
    parts = [_opening(pressed.REST_MAGIC, profile)]
    for text in map(str.encode, (profile.accession, profile.description)):
        parts.append(struct.pack("<i", len(text)) + text + b"\0" * bool(text))
    for name in ("RF", "MM", "CS", "CONS"):
        is_given = name in profile.columns or name == "CONS"
        parts.append(binary.label_bytes(profile, name) if is_given else bytes(len(profile) + 2))
    moves, flanks = _words(_moves(profile, 8)), _words(np.log(_FLANKS))
    loops = moves[6 : 7 * len(moves) // 8 : 7]
    loops[:] = np.minimum(loops, -1)  # an insert that costs nothing could go on for ever
    flanks[1:, 1] = 0
    # The most that going on with a deletion gains over a fresh start, for HMMER's lazy evaluation of deletes.
    plain = _words(profile.scoring.moves).astype(int)
    gain = (plain[1:-2, DD] + plain[2:-1, DM] - plain[3:, ENTER]).max(initial=-32768)
    parts += [moves.tobytes(), _words(_emissions(profile, 8)).tobytes(), flanks.tobytes()]
    parts.append(struct.pack("<f2hf", WORD_SCALE, WORD_BASE, min(gain, 32767), 0.0))
    parts += [binary.floats(np.exp(_moves(profile, 4))), binary.floats(np.exp(_emissions(profile, 4)))]
    parts += [binary.floats(_FLANKS), binary.cutoff_bytes(profile), struct.pack("<f2i", 1, _MULTIHIT_LOCAL, _LENGTH)]
    return b"".join([*parts, pressed.REST_MAGIC])


def _index(file: str, offsets: dict[str, int], accessions: dict[str, str]) -> bytes:
    """Easel's SSI 3.0: a header, the file's name, then names and accessions in order, in records of fixed size."""
    names = sorted((name.encode(), offset) for name, offset in offsets.items())
    aliases = sorted((accession.encode(), name.encode()) for accession, name in accessions.items())
    tables: list[list[tuple[bytes, int | bytes]]] = [[(os.fsencode(file), 0)], [*names], [*aliases]]
    widths = [max((len(key) + 1 for key, _ in table), default=0) for table in tables]
    layouts = f">{widths[0]}sI12x", f">{widths[1]}s2xQ16x", f">{widths[2]}s{widths[1]}s"
    parts = [b"".join(struct.pack(layout, *row) for row in table) for layout, table in zip(layouts, tables)]
    starts = np.cumsum([pressed.INDEX_HEADER.size, *map(len, parts[:2])]).tolist()
    sizes = *widths, *map(struct.calcsize, layouts)
    return b"".join([pressed.INDEX_HEADER.pack(pressed.INDEX_MAGIC, 0, 8, *map(len, tables), *sizes, *starts), *parts])
