import itertools
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import hidmark as hm

SAMPLES = Path(__file__).parents[1] / "samples"
MACHINE = (SAMPLES / "machine.POMDP").read_text()


def random_tables(seed, n, actions, observations=2, density=0.5):
    rng = np.random.default_rng(seed)
    moves = rng.random((actions, n, n)) * (rng.random((actions, n, n)) < density)
    moves[:, np.arange(n), rng.permutation(n)] += 0.1
    sensing = rng.dirichlet(np.full(observations, 0.5), (actions, n))
    return moves / moves.sum(axis=2, keepdims=True), sensing, rng.normal(size=(n, actions))


def worth(moves, rewards, discount, policy):
    states = np.arange(len(rewards))
    return np.linalg.solve(np.eye(len(states)) - discount * moves[policy, states], rewards[states, policy])


@given(st.integers(0, 999), st.integers(1, 4), st.sampled_from([0, 0.5, 0.95]), st.sampled_from(["policy", "value"]))
def test_mdp_finds_the_best_of_all_policies(seed, n, discount, method):
    moves, _, rewards = random_tables(seed, n, 3)
    best = np.max([worth(moves, rewards, discount, policy) for policy in itertools.product(range(3), repeat=n)], axis=0)
    solution = hm.MDP(moves, rewards, discount).solve(method)
    assert np.abs(solution.values - best).max() <= solution.error + 1e-12 and solution.error <= 1e-9
    assert_allclose(worth(moves, rewards, discount, solution.policy), best, atol=1e-9)


@pytest.mark.parametrize(("density", "discount"), [(0, 0.99999), (0.02, 0.999), (1, 0.9)])
def test_mdp_values_solve_the_bellman_equation(density, discount):
    moves, _, rewards = random_tables(1, 203, 2, density=density)
    solution = hm.MDP([csr_array(matrix) for matrix in moves], rewards, discount).solve()
    assert_allclose(solution.values, worth(moves, rewards, discount, solution.policy), rtol=1e-9)
    assert_allclose(solution.values, (rewards + discount * (moves @ solution.values).T).max(axis=1), rtol=1e-12)


def test_mdp_agrees_with_quantecon():
    markov = pytest.importorskip("quantecon.markov")
    moves, _, rewards = random_tables(2, 60, 4, density=0.1)
    rewards[::3, 1] = -np.inf
    expected = markov.DiscreteDP(rewards, moves.transpose(1, 0, 2), 0.95).solve("policy_iteration")
    solution = hm.MDP(moves, rewards, 0.95).solve()
    assert_allclose(solution.values, expected.v, rtol=0, atol=1e-9)
    assert (solution.policy == expected.sigma).all()


def test_unavailable_actions_and_horizons():
    # Puterman's two-state example. The second action does not exist in the second state.
    mdp = hm.MDP([[[0.5, 0.5], [0, 1]], [[0, 1], [0, 0]]], [[5, 10], [-1, -np.inf]], 0.95, actions=["wait", "go"])
    assert_allclose(mdp.solve().values, [-60 / 7, -20])
    plan = mdp.replace(discount=1).solve(horizon=2)
    assert plan.values.tolist() == [[9.5, -2], [10, -1]] and plan.labels == [["wait", "wait"], ["go", "wait"]]
    assert plan.to_frame().shape == (4, 4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transitions": [[[0.5, 0.4], [0, 1]]]}, "action 0 from state 0 sum to 0.9"),
        ({"transitions": [[[1, 0], [np.nan, 1]]]}, "state 1 have nan"),
        ({"transitions": np.eye(2)}, "square matrix"),
        ({"rewards": [[1, 2]]}, "rewards has shape"),
        ({"rewards": [1, -np.inf]}, "each state needs an action"),
        ({"discount": 1.5}, "from 0 to 1"),
        ({"discount": 1}, "Give a horizon"),
    ],
)
def test_bad_mdps_are_named(change, message):
    with pytest.raises(hm.ModelError, match=message):
        hm.MDP([np.eye(2)], [1, 2], 0.9).replace(**change).solve()


@given(st.integers(0, 999), st.integers(2, 4))
def test_undiscounted_problems_match_a_long_horizon(seed, n):
    moves, _, rewards = random_tables(seed, n, 3, density=0.3)
    rewards = -np.abs(rewards.round())  # some moves are free, and so are some cycles
    moves[2], rewards[:, 2] = (moves[2] + np.eye(n)[0]) / 2, rewards[:, 2] - 1
    moves[:, 0], rewards[0] = np.eye(n)[0], 0
    solution = (mdp := hm.MDP(moves, rewards, 1)).solve()
    assert_allclose(solution.values, mdp.solve(horizon=1000).values[0], atol=1e-8)
    assert_allclose(worth(moves, rewards, 1 - 1e-9, solution.policy), solution.values, atol=1e-5)


def test_a_gambler_without_a_discount():
    """Waiting is free and ties with the best bet, but never wins."""
    n = 1001
    bet = (np.eye(n, k=1) + np.eye(n, k=-1)) / 2
    bet[[0, -1]] = np.eye(n)[[0, -1]]
    solution = hm.MDP([np.eye(n), bet], np.outer(np.arange(n) == n - 2, [0, 0.5]), 1).solve()
    assert_allclose(solution.values[:-1], np.arange(n - 1) / (n - 1), atol=1e-9)
    assert solution.policy[1:-1].all()
    with pytest.raises(hm.ModelError, match="from state 1 can be earned without end"):
        hm.MDP([np.eye(2), [[1, 0], [1, 0]]], [[0, 0], [1e-3, 5]], 1).solve()


def test_a_tiger_that_ends_needs_no_discount():
    moves = [np.eye(3), *[np.eye(3)[[2, 2, 2]]] * 2]
    problem = hm.POMDP(
        moves, [[0.85, 0.15], [0.15, 0.85], [0.5, 0.5]], [[-1, -100, 10], [-1, 10, -100], [0, 0, 0]], 1, [0.5, 0.5, 0]
    )
    # The best policy listens until one side leads by three: a gambler's ruin.
    right = 1 / (1 + (0.15 / 0.85) ** 3)
    policy = problem.solve()
    assert policy.value == pytest.approx(110 * right - 100 - 3 * (2 * right - 1) / 0.7, abs=1e-4)
    assert problem.simulate(policy, 4000, seed=0).mean() == pytest.approx(policy.value, abs=0.4)


@pytest.mark.parametrize(
    "rewards", ["R: run : good : * 1", "R: run : good 1 1", "R: run 1 1 0 0", "R: run : good : * : * 1"]
)
def test_a_file_without_observations_is_an_mdp(rewards, run):
    head = "discount: 0.9 states: good worn actions: run repair T: run 0.9 0.1 0 1 T: repair : * : good 1"
    Path("seen.POMDP").write_text(f"{head}\n{rewards}\nR: repair : * : * -3")
    expected = hm.MDP(
        [[[0.9, 0.1], [0, 1]], [[1, 0], [1, 0]]], [[1, -3], [0, -3]], 0.9, ["good", "worn"], ["run", "repair"]
    )
    assert hm.read_pomdp("seen.POMDP") == expected
    assert [row["value"] for row in run("decide", "seen.POMDP", "--json").json["policy"]] == pytest.approx(
        expected.solve().values
    )
    assert "worn" in run("decide", "seen.POMDP", "-o", "policy.json").out and hm.load("policy.json") == expected.solve()


def test_beliefs_follow_bayes_rule():
    moves, sensing, rewards = random_tables(3, 4, 3)
    problem, rng = hm.POMDP(moves, sensing, rewards, 0.9), np.random.default_rng(0)
    actions, seen = rng.integers(3, size=300), [None if rng.random() < 0.1 else rng.integers(2) for _ in range(300)]
    filtered, belief, total = problem.filter(actions, seen), problem.start, 0.0
    for action, observation, row in zip(actions, seen, filtered.probs):
        belief = belief @ moves[action] * (1 if observation is None else sensing[action, :, observation])
        total, belief = total + np.log(belief.sum()), belief / belief.sum()
        assert_allclose(row, belief, atol=1e-12)
    assert filtered.log_likelihood == pytest.approx(total)
    assert_allclose(problem.filter(actions[9:], seen[9:], filtered.probs[8]).probs, filtered.probs[9:], atol=1e-12)


def test_bad_histories_are_named():
    problem = hm.POMDP([np.eye(2)], np.eye(2), [0, 1], 0.5, actions=["look"], observations=["a", "b"])
    with pytest.raises(hm.ImpossibleSequence, match="Sequence 1, row 2"):
        problem.filter(hm.Batch([["look"], ["look"] * 4]), hm.Batch([["b"], ["a", "a", "b", "a"]]))
    with pytest.raises(hm.DataError, match=r"In actions: Row 0 is 'leap'"):
        problem.filter(["leap"], ["a"])


def look_ahead(problem, moves, beliefs, depth):
    """The best reward over `depth` steps from each unnormalised belief, by searching the whole tree."""
    if not depth:
        return np.zeros(len(beliefs))
    after = np.einsum("bs,ast,ato->baot", beliefs, moves, problem.observation_probs)
    later = look_ahead(problem, moves, after.reshape(-1, beliefs.shape[1]), depth - 1).reshape(after.shape[:3])
    return (beliefs @ problem.rewards + problem.discount * later.sum(axis=2)).max(axis=1)


@pytest.mark.parametrize("seed", range(4))
def test_value_equals_tree_search(seed):
    moves, sensing, rewards = random_tables(seed, 3, 2)
    problem = hm.POMDP(moves, sensing, rewards, 0.3)
    policy = problem.solve(max_beliefs=200)
    assert policy.value == pytest.approx(look_ahead(problem, moves, problem.start[None], 10)[0], abs=2e-5)
    assert policy.value <= policy.bound


def assert_earns_its_claim(problem, policy, episodes):
    returns = problem.simulate(policy, episodes, seed=0)
    assert abs(returns.mean() - policy.value) < 3 * returns.std() / episodes**0.5


def test_tiger(data, run):
    path = data / "decision" / "tiger_aaai.POMDP"
    summary = run("decide", path, "--json", "-o", "policy.json").json
    assert summary["value"] == pytest.approx(1.933439, abs=2e-6) and len(summary["policy"]) == 5
    assert_earns_its_claim(hm.read_pomdp(path), hm.load("policy.json"), 20_000)


def test_shuttle(data):
    problem = hm.read_pomdp(data / "decision" / "shuttle_95.POMDP")
    policy = problem.solve()
    assert policy.value == pytest.approx(policy.bound, abs=1e-4)
    assert_earns_its_claim(problem, policy, 3000)


def test_costs_are_minimised():
    problem = hm.read_pomdp(SAMPLES / "machine.POMDP")
    mirrored = problem.replace(rewards=-problem.rewards, costs=True)
    policy = mirrored.solve()
    assert policy.value == -problem.solve().value and policy.action([0, 1]) == "repair"
    assert_earns_its_claim(mirrored, policy, 3000)


def test_command(run):
    outcome = run("decide", SAMPLES / "machine.POMDP", "--simulate", 100)
    assert outcome.status == 0 and "First action: run" in outcome.out and "Simulated" in outcome.out
    assert run("decide", SAMPLES / "machine.POMDP", "--discount", 0, "--json").json["value"] == 2
    Path("bad.POMDP").write_text(MACHINE.replace("0.4 0.6", "0.4 0.5"))
    outcome = run("decide", "bad.POMDP")
    assert outcome.status == 2 and "line 16" in outcome.err
    assert "is an input" in run("decide", "bad.POMDP", "-o", "bad.POMDP").err


def test_files(tmp_path):
    problem = hm.read_pomdp(SAMPLES / "machine.POMDP")
    made = {"pomdp": problem, "mdp": problem.mdp, "policy": problem.solve(), "solution": problem.mdp.solve()}
    stored = {name: hm.load(SAMPLES / f"decision-{name}-version-1.json") for name in made}
    for value in made.values():
        value.save(tmp_path / "model.json")
        assert hm.load(tmp_path / "model.json") == value
    assert stored["pomdp"] == problem and stored["mdp"] == problem.mdp
    assert stored["policy"].value == pytest.approx(made["policy"].value, abs=1e-5)
    assert stored["solution"].labels == ["run", "repair"]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("decision") / "problem.POMDP"

    def read_text(text):
        path.write_text(text, encoding="utf-8")
        return hm.read_pomdp(path)

    return read_text


def entries(key, table, depth):
    """A table as entries that each name `depth` of its axes."""
    cells = itertools.product(*map(range, table.shape[:depth]))
    return [f"{key}: {' : '.join(map(str, cell))}\n{' '.join(map(str, table[cell].ravel()))}" for cell in cells]


@given(st.integers(0, 999), st.integers(1, 4), st.integers(1, 3), st.integers(1, 3), st.integers(2, 4))
def test_every_form_of_entry_reads_alike(read, seed, n, t, o, r):
    moves, sensing, _ = random_tables(seed, n, 2, 3)
    gains = np.random.default_rng(seed).normal(size=(2, n, n, 3))
    lines = [
        "T:*\nidentity",
        "R:*:*:*:* 7",
        *entries("T", moves, t),
        *entries("O", sensing, o),
        *entries("R", gains, r),
    ]
    problem = read(
        "\n".join([f"actions: 2 states: {n} observations: 3 discount: .5 values: cost", *lines, "R:1:*:0:2 9"])
    )
    gains[1, :, 0, 2] = 9
    assert_allclose([matrix.toarray() for matrix in problem.transitions], moves)
    assert_allclose(problem.observation_probs, sensing)
    assert_allclose(problem.rewards, np.einsum("ast,ato,asto->sa", moves, sensing, gains))
    assert problem.costs


@pytest.mark.parametrize(
    ("line", "start"),
    [
        ("", [0.5, 0.5]),
        ("start: uniform", [0.5, 0.5]),
        ("start: worn", [0, 1]),
        ("start: 1", [0, 1]),
        ("start: 0 1", [0, 1]),
        ("start include: 0 worn", [0.5, 0.5]),
        ("Start exclude: worn", [1, 0]),
    ],
)
def test_starts(read, line, start):
    problem = read(MACHINE.replace("start: 1.0 0.0", line) + "T: repair : worn reset")
    assert problem.start.tolist() == start == problem.transitions[1].toarray()[1].tolist()


def test_names_may_look_like_keywords(read):
    problem = read(MACHINE.replace("good", "start").replace("run", "R").replace("repair", "T"))
    assert problem.rewards.tolist() == [[2, -3], [-1, -3]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("# A", "A", "line 1: expected a keyword"),
        ("discount: 0.9", "discount: 0,9", "line 2: expected a number.*with a point"),
        ("discount: 0.9", "", "line 9: 'discount:' must"),
        ("values: reward", "value: reward", "line 3: 'value' is not a keyword"),
        ("states: good worn", "states: good good", "line 4: 'good' cannot"),
        ("states: good worn", "states: 90000", "line 4: .* the limit"),
        ("start: 1.0 0.0", "start: 0.5 0.2", "line 7: the start belief sums to 0.7"),
        ("0.0 1.0", "0.0 0.9", "line 11: .*'T: run : worn' sum to 0.9"),
        ("0.0 1.0", "1.0", "line 9: this 'T:' needs 4 numbers, but has 3"),
        ("0.4 0.6", "-0.4 1.4", "line 16: -0.4 must be from 0 to 1"),
        ("O: repair\nuniform", "\n", "line 22: .*without probabilities for 'O: repair : good'"),
        ("run : worn", "run : broken", "line 21: 'broken' is not one of the 2 states"),
        ("* -3", "* nan", "line 22: expected a number"),
    ],
)
def test_a_malformed_file_names_its_line(read, old, new, message):
    with pytest.raises(hm.FormatError, match=message):
        read(MACHINE.replace(old, new))


@given(st.data())
def test_any_damage_is_read_or_named(read, data):
    words = MACHINE.replace("\n", " \n ").split(" ")
    junk = st.sampled_from(["", ":", "*", "T:", "R: 0", "identity", "reset", "1e999", "7", "\n", "start", "²"])
    for _ in range(10):
        damaged = list(words)
        damaged[data.draw(st.integers(14, len(words) - 1))] = data.draw(junk)
        try:
            assert read(" ".join(damaged)).start.sum() == pytest.approx(1)
        except hm.FormatError as error:
            assert ", line " in str(error)
