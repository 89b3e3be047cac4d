import itertools

import pytest

import hidmark as hm

torch = pytest.importorskip("torch")
ht = pytest.importorskip("hidmark.torch")

LENGTHS = [4, 1, 3]


def arguments(n=3, shape=(3, 4), dtype=torch.float64):
    """Unnormalised start, transitions, scores and end."""
    torch.manual_seed(0)
    return [torch.randn(size, dtype=dtype, requires_grad=True) for size in (n, (n, n), (*shape, n), n)]


def enumerated(start, transitions, scores, end):
    """Every path of one sequence, and its log weight."""
    paths = torch.tensor(list(itertools.product(range(len(start)), repeat=len(scores))))
    moves, emitted = transitions[paths[:, :-1], paths[:, 1:]], scores[torch.arange(len(scores)), paths]
    return paths, start[paths[:, 0]] + moves.sum(1) + emitted.sum(1) + end[paths[:, -1]]


def test_results_are_those_of_enumeration():
    start, transitions, scores, end = arguments()
    scores = scores.detach().clone()
    scores[1, 1:] = torch.nan  # padding is never read
    given = (start, transitions, scores, LENGTHS, end)
    values, probs, best = ht.log_likelihood(*given), ht.posteriors(*given), ht.viterbi(*given)
    for k, length in enumerate(LENGTHS):
        paths, weights = enumerated(start, transitions, scores[k, :length], end)
        expected = torch.einsum("p,ptn->tn", weights.softmax(0), torch.eye(3, dtype=torch.float64)[paths])
        torch.testing.assert_close((values[k], best.log_prob[k]), (weights.logsumexp(0), weights.max()))
        torch.testing.assert_close(probs[k], torch.nn.functional.pad(expected, (0, 0, 0, 4 - length)))
        assert best.states[k].tolist() == paths[weights.argmax()].tolist() + [-1] * (4 - length)


@pytest.mark.parametrize("lengths", [None, LENGTHS])
@pytest.mark.parametrize("factors", [None, [2.0, 2.0, 2.0], [1e-3, -2.0, 0.0]])
def test_gradcheck(lengths, factors):
    def function(start, transitions, scores, end):
        values = ht.log_likelihood(start, transitions, scores, lengths, end)
        return values if factors is None else values @ torch.tensor(factors, dtype=torch.float64)

    assert torch.autograd.gradcheck(function, arguments())


@pytest.mark.parametrize("left_right", [False, True])
def test_gradients_of_long_sequences_match_autograd(left_right):
    inputs = start, transitions, scores, end = arguments(5, (2, 1500))
    lengths, factors = [1500, 700], torch.tensor([0.5, -3.0], dtype=torch.float64)
    below = torch.ones(5, 5, dtype=torch.bool).tril(-1) & left_right
    ours = ht.log_likelihood(start, transitions.masked_fill(below, -torch.inf), 20 * scores, lengths, end)
    values, matrix = [], transitions.masked_fill(below, -1e30)
    for sequence, length in zip(20 * scores, lengths):
        first, *steps = sequence[:length].unbind()
        alpha = start + first
        for step in steps:
            alpha = (alpha[:, None] + matrix).logsumexp(0) + step
        values.append((alpha + end).logsumexp(0))
    torch.testing.assert_close(*(torch.autograd.grad(part @ factors, inputs) for part in (ours, torch.stack(values))))


@pytest.mark.parametrize("n_impossible", [1, 3])
def test_an_impossible_sequence_has_no_gradient_and_spoils_no_other(n_impossible):
    inputs = start, transitions, scores, end = arguments()
    barred = torch.zeros(3, 4, 3, dtype=torch.bool)
    barred[:n_impossible, 0] = True
    values = ht.log_likelihood(start, transitions, scores.masked_fill(barred, -torch.inf), LENGTHS, end)
    others = ht.log_likelihood(start, transitions, scores, LENGTHS, end)[n_impossible:]
    assert values.tolist() == pytest.approx([-torch.inf] * n_impossible + others.tolist())
    torch.testing.assert_close(torch.autograd.grad(values.sum(), inputs), torch.autograd.grad(others.sum(), inputs))
    with pytest.raises(hm.ImpossibleSequence, match="Sequence 0, row 0"):
        ht.viterbi(start, transitions, scores.masked_fill(barred, -torch.inf))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_results_have_the_type_of_the_scores(dtype):
    start, transitions, scores, _ = arguments()
    narrow = scores.detach().to(dtype).transpose(0, 1).requires_grad_()
    values = ht.log_likelihood(start, transitions, narrow)
    values.sum().backward()
    torch.testing.assert_close(values, ht.log_likelihood(start, transitions, narrow.double().contiguous()).float())
    assert ht.log_likelihood(start, transitions, torch.full((9000, len(start)), -9.0, dtype=dtype)).isfinite()
    torch.testing.assert_close(narrow.grad, ht.posteriors(start, transitions, narrow))
    assert transitions.grad.sum().item() == pytest.approx(4 * 2)


def test_one_bare_sequence_and_plain_lists():
    scores = arguments(2)[2]
    value = ht.log_likelihood([0, -1], [[0, -1], [-2, 0]], scores[0])
    assert value.shape == ()
    assert value.item() == pytest.approx(ht.log_likelihood([0, -1], [[0, -1], [-2, 0]], scores)[0].item())
    assert torch.autograd.grad(value, scores)[0].sum((1, 2)).tolist() == pytest.approx([4, 0, 0])


def test_it_runs_inside_a_compiled_function():
    start, transitions, scores, _ = arguments()
    compiled = torch.compile(lambda x: ht.log_likelihood(start, transitions, x + 1).sum(), backend="eager")
    torch.testing.assert_close(
        torch.autograd.grad(compiled(scores), scores)[0], ht.posteriors(start, transitions, scores)
    )


def test_second_derivatives_and_changed_scores_are_refused():
    start, transitions, scores, _ = arguments()
    with pytest.raises(RuntimeError, match="once"):
        torch.autograd.grad(ht.log_likelihood(start, transitions, scores).sum(), scores, create_graph=True)
    changed = scores + 0
    values = ht.log_likelihood(start, transitions, changed)
    changed += 1
    with pytest.raises(RuntimeError, match="inplace"):
        values.sum().backward()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scores": torch.full((3, 4, 3), torch.nan)}, "Sequence 0, row 0, column 0 of scores is nan"),
        ({"scores": torch.full((3, 4, 3), torch.inf)}, "is inf"),
        ({"scores": torch.zeros(3)}, "shape"),
        ({"scores": torch.zeros(3, 4, 3, dtype=torch.int64)}, "floating-point"),
        ({"log_start": torch.zeros(2)}, "log_start has shape"),
        ({"log_transitions": torch.full((3, 3), torch.nan)}, r"log_transitions\[0, 0\] is nan"),
        ({"lengths": [4, 5, 1]}, r"lengths\[1\] is 5"),
        ({"lengths": torch.tensor([4, 0, 1])}, r"lengths\[1\] is 0"),
        ({"lengths": [4]}, "3 sequences"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(hm.HMMError, match=message):
        ht.log_likelihood(**dict(zip(["log_start", "log_transitions", "scores"], arguments())) | change)
