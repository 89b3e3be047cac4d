"""The vector kernels agree with a plain recursion, and that with enumerating every path."""

import math
import subprocess
import sys

import numpy as np
import pytest

from hidmark.apps.profile import Profile
from hidmark.apps.profile.alphabets import AMINO
from hidmark.apps.profile.engine import Engine, Targets
from hidmark.apps.profile.kernels.layout import BYTE_SCALE, DD, DM, II, IM, MD, MI, MM, WORD_SCALE
from hidmark.kernels.simd.linking import Linked
from hidmark.runtime.workspace import Workspace

EVERY_SCORE = np.array([-np.inf, np.inf, -np.inf, 0])


def random_profile(rng, nodes):
    """Deletes are likely and long, so that they cross many lanes."""
    groups = [rng.dirichlet(alpha, nodes + 1) for alpha in ([8, 1, 2], [2, 2], [1, 6])]
    moves = np.hstack(groups)
    moves[[0, -1], DM:] = 1, 0
    return Profile("p", "amino", rng.dirichlet([0.5] * 20, nodes), np.full((nodes + 1, 20), 0.05), moves)


def local_model(profile):
    """Log odds of matches, of moves out of each node, and of entries."""
    t, used = profile.transitions, [profile.transitions[0, MM] + profile.transitions[0, MI]]
    for k in range(1, len(profile)):
        used.append(used[-1] * (t[k, MM] + t[k, MI]) + (1 - used[-1]) * t[k, DM])
    entry = np.array(used) / sum(share * (len(profile) - k) for k, share in enumerate(used))
    moves = np.vstack([np.log(t[1:-1]), np.full(7, -np.inf)])
    return np.log(profile.match / AMINO.background), moves, np.log(entry)


def plain(match, t, entry, codes, loop, leave, again, stop, add):
    """Forward if `add` is logaddexp; Viterbi if it is maximum."""
    m = i = d = np.full(len(match), -np.inf)
    n, j, c = 0.0, -np.inf, -np.inf
    for code in codes:
        onward = add(add(m + t[:, MM], i + t[:, IM]), d + t[:, DM])
        i = add(m + t[:, MI], i + t[:, II])
        m = add(np.append(-np.inf, onward[:-1]), add(n, j) + leave + entry) + match[:, code]
        d = np.full(len(match), -np.inf)
        for k in range(1, len(match)):
            d[k] = add(m[k - 1] + t[k - 1, MD], d[k - 1] + t[k - 1, DD])
        end = add(add.reduce(m), add.reduce(d))
        n, j, c = n + loop, add(j + loop, end + again), add(c + loop, end + stop)
    return c + leave


def flanks(length, multihit):
    exits = 3 if multihit else 2
    ends = (math.log(0.5),) * 2 if multihit else (-math.inf, 0.0)
    return math.log(length / (length + exits)), math.log(exits / (length + exits)), *ends


def every_path(match, t, entry, codes, loop, leave, again, stop):
    """Each path's log weight, and the node (negative for an insert, 0 outside) that emits each residue."""

    def walk(state, k, weight, path):
        left = len(path) < len(codes)
        if weight == -np.inf:
            return
        if state in "NJC":
            if left:
                yield from walk(state, 0, weight + loop, [*path, 0])
            if state == "C":
                yield from [] if left else [(weight + leave, path)]
            else:
                for node in range(len(match)):
                    yield from walk("M", node, weight + leave + entry[node], path)
            return
        if state in "MI":
            if not left:
                return
            weight += match[k, codes[len(path)]] if state == "M" else 0
            path = [*path, k + 1 if state == "M" else -k - 1]
        if state != "I":
            yield from walk("J", 0, weight + again, path)
            yield from walk("C", 0, weight + stop, path)
        onward = {"M": {"M": MM, "I": MI, "D": MD}, "I": {"M": IM, "I": II}, "D": {"M": DM, "D": DD}}
        for following, move in onward[state].items():
            yield from walk(following, k + (following != "I"), weight + t[k, move], path)

    return list(walk("N", 0, 0.0, []))


@pytest.mark.parametrize("nodes", [1, 2, 3, 4])
@pytest.mark.parametrize("multihit", [True, False])
def test_plain_recursion_sums_every_path(nodes, multihit):
    rng = np.random.default_rng(nodes)
    problem = *local_model(random_profile(rng, nodes)), rng.integers(20, size=3), *flanks(3, multihit)
    weights = [weight for weight, _ in every_path(*problem)]
    assert plain(*problem, np.logaddexp) == pytest.approx(np.logaddexp.reduce(weights))
    assert plain(*problem, np.maximum) == pytest.approx(max(weights))


@pytest.mark.parametrize("seed", range(8))
def test_alignment_has_the_most_residues_expected_right(seed):
    rng = np.random.default_rng(seed)
    profile, codes = random_profile(rng, 2 + seed % 3), rng.integers(20, size=5).astype(np.uint8)
    weights, paths = map(np.array, zip(*every_path(*local_model(profile), codes, *flanks(9, False))))
    # A residue before the domain and one after it are in different states.
    states = np.where((paths == 0) & np.logical_or.accumulate(paths != 0, axis=1), 99, paths)
    chances = np.exp(weights - np.logaddexp.reduce(weights))
    right = np.array([chances @ (states == path) for path in states])
    best = right.sum(axis=1).argmax()
    found = Engine(profile.scoring, Workspace()).rescore(codes, 9)
    assert found.is_exact and found.path[:, 0].tolist() == paths[best].tolist()
    assert found.path[:, 1] == pytest.approx(right[best], abs=1e-5)
    assert found.accuracy == pytest.approx(right[best].mean(), abs=1e-5)


@pytest.mark.parametrize("nodes", [1, 2, 15, 16, 17, 32, 33, 63, 64, 100, 150, 255, 256, 330])
def test_vector_kernels_agree_with_the_plain_recursion(nodes):
    rng = np.random.default_rng(nodes)
    profile = random_profile(rng, nodes)
    model = local_model(profile)
    match = model[0]
    likeliest, noise = match.argmax(axis=1), rng.integers(20, size=(3, 20))
    skipping = [*noise[0], *likeliest[:4], *likeliest[-5:]]
    sequences = [noise[1, :1], noise[1], skipping, [*likeliest[:4], *noise[2], *noise[0], *likeliest[:4]]]
    edges = np.cumsum([0, *map(len, sequences)])
    residues, bounds = np.concatenate(sequences).astype(np.uint8), np.column_stack([edges[:-1], edges[1:]])
    engine = Engine(profile.scoring, Workspace())
    passed, scores = engine.screen(Targets.of(residues, bounds), EVERY_SCORE, bias=False)
    assert passed.tolist() == [0, 1, 2, 3]
    straight = np.where(np.arange(7) == MM, 0, -np.inf) + np.zeros((nodes, 1))
    ungapped = match, straight, np.full(nodes, math.log(2 / (nodes * (nodes + 1))))
    for (start, stop), (msv, viterbi, _), forward in zip(bounds, scores, engine.forward_scores(residues, bounds)):
        codes, multihit = residues[start:stop], flanks(stop - start, True)
        for found, parts, scale in ((msv, ungapped, BYTE_SCALE), (viterbi, model, WORD_SCALE)):
            rounded = [np.rint(np.multiply(part, scale)) for part in (*parts, multihit[1:])]
            expected = plain(*rounded[:3], codes, 0, *rounded[3], np.maximum) / scale - 3
            if parts is ungapped:  # a run that only loses counts as an empty one
                expected = max(expected, (rounded[2][0] + 2 * rounded[3][0] + rounded[3][2]) / scale - 3)
            assert found == pytest.approx(expected) or (found == np.inf and expected > 3)
        assert forward == pytest.approx(plain(*model, codes, *multihit, np.logaddexp), abs=1e-4)
        single = engine.rescore(codes, 100)
        assert single.is_exact
        assert single.score == pytest.approx(plain(*model, codes, *flanks(100, False), np.logaddexp), abs=1e-4)


@pytest.mark.parametrize("nodes", [5, 63, 64, 191, 260, 511, 530])
def test_the_ungapped_filter_sees_every_diagonal(nodes):
    rng = np.random.default_rng(nodes)
    profile, length = random_profile(rng, nodes), 700
    codes, scores = (
        rng.integers(20, size=(150, length), dtype=np.uint8),
        np.rint(local_model(profile)[0] * BYTE_SCALE).T,
    )
    runs, best = np.zeros((len(codes), nodes + 1)), np.zeros(len(codes))
    for column in codes.T:
        runs[:, 1:] = np.maximum(runs[:, :-1] + scores[column], 0)
        best = np.maximum(best, runs.max(axis=1))
    move, *others = np.rint(BYTE_SCALE * np.log([3 / (length + 3), 2 / (nodes * (nodes + 1)), 0.5]))
    bounds = length * (np.arange(len(codes))[:, None] + np.arange(2))
    _, found = Engine(profile.scoring, Workspace()).screen(
        Targets.of(codes.ravel(), bounds), np.full(4, -np.inf), bias=False
    )
    assert found[: len(codes), 0] == pytest.approx((best + 2 * move + sum(others)) / BYTE_SCALE - 3)


def test_subnormals_work_again_after_a_kernel(toy):
    Engine(toy.scoring, Workspace()).rescore(np.zeros(5, np.uint8), 5)
    assert np.float32(1e-30) * np.float32(1e-10) > 0


def test_a_kernel_refuses_an_array_that_it_would_misread():
    with pytest.raises(TypeError, match="C-contiguous"):
        Linked("hidmark.apps.profile.kernels.filters", "screen")(np.zeros(4)[::2])


def test_a_second_process_searches_without_numba(files):
    script = "import sys; from hidmark.apps.profile import search; print(len(next(search(*sys.argv[1:]))))"
    script += "; print('numba' in sys.modules)"
    command = [sys.executable, "-c", script, *files]
    first, second = (subprocess.run(command, capture_output=True, text=True, check=True).stdout.split() for _ in "12")
    assert second == [first[0], "False"] and int(first[0]) > 10
