"""Each library's four operations on one workload, in each of its modes.

Every function here yields (name, operations). An operation returns what can be compared across libraries:
the total log-likelihood, the posterior, the path, or the transition matrix after one EM step.
"""

import copy
import logging

import numpy as np

import hidmark as hm

OPERATIONS = ("score", "smooth", "Viterbi", "EM step")


def ours(model, x, lengths):
    def data():
        return x if len(lengths) == 1 else hm.Batch.from_lengths(x, lengths)

    return {
        "score": lambda: np.sum(model.log_likelihood(data())),
        "smooth": lambda: model.smooth(data()).probs,
        "Viterbi": lambda: model.viterbi(data()).states,
        "EM step": lambda: hm.fit(data(), init=model, max_iter=1, tol=None).model.transitions,
    }


def to_hmmlearn(model, hmm, **options):
    """`model` as an estimator of the module `hmm`, set for one plain EM step."""
    emission, options = model.emission, {"n_components": model.n_states, "init_params": "", "n_iter": 1, **options}
    if isinstance(emission, hm.Categorical):
        peer = hmm.CategoricalHMM(n_features=emission.n_symbols, **options)
        peer.emissionprob_ = emission.probs.copy()
    else:
        if isinstance(emission, hm.GaussianMixture):
            peer = hmm.GMMHMM(n_mix=emission.weights.shape[1], covariance_type=emission.covariance, **options)
            peer.weights_ = emission.weights.copy()
        else:
            peer = hmm.GaussianHMM(covariance_type=emission.covariance, covars_prior=0.0, **options)
        peer.means_ = emission.means.copy()
        peer.covars_ = (emission.variances if emission.covariance == "diag" else emission.covariances).copy()
    peer.startprob_, peer.transmat_ = model.start.copy(), model.transitions.copy()
    return peer


def estimator_operations(peer, x, lengths):
    return {
        "score": lambda: peer.score(x, lengths),
        "smooth": lambda: peer.predict_proba(x, lengths),
        "Viterbi": lambda: peer.predict(x, lengths),
        "EM step": lambda: copy.copy(peer).fit(x, lengths).transmat_,
    }


def hmmlearn(model, x, lengths):
    from hmmlearn import hmm

    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    for mode in ("scaling", "log"):
        yield "hmmlearn", estimator_operations(to_hmmlearn(model, hmm, implementation=mode), x, lengths)


def dynamax(model, x, lengths):
    import jax

    if len(set(lengths)) == 1:
        for double in (False, True):
            jax.config.update("jax_enable_x64", double)
            yield "dynamax", _dynamax_operations(model, x.reshape(len(lengths), lengths[0], -1))


def _dynamax_operations(model, batch):
    import jax
    import jax.numpy as jnp

    peer, emission_parameters = _dynamax_model(model)
    chain = {"initial_probs": model.start, "transition_matrix": model.transitions}
    given = {name: jnp.asarray(value) for name, value in {**chain, **emission_parameters}.items()}
    params, properties = peer.initialize(jax.random.PRNGKey(0), **given)
    batch, state = jnp.asarray(batch), peer.initialize_m_step_state(params, properties)

    def each(method):
        # A lone sequence is faster without vmap.
        if len(batch) == 1:
            return lambda params, batch: jax.tree.map(lambda part: part[None], method(params, batch[0]))
        return jax.vmap(method, (None, 0))

    def em_step(params, batch):
        return peer.m_step(params, properties, each(peer.e_step)(params, batch)[0], state)[0]

    def compiled(function, finish):
        function = jax.jit(function)
        return lambda: finish(jax.block_until_ready(function(params, batch)))

    smoothed = each(lambda params, x: peer.smoother(params, x).smoothed_probs)
    return {
        "score": compiled(each(peer.marginal_log_prob), lambda scores: np.sum(np.asarray(scores))),
        "smooth": compiled(smoothed, lambda probs: np.asarray(probs).reshape(-1, model.n_states)),
        "Viterbi": compiled(each(peer.most_likely_states), lambda path: np.asarray(path).ravel()),
        "EM step": compiled(em_step, lambda params: np.asarray(params.transitions.transition_matrix)),
    }


def _dynamax_model(model):
    from dynamax import hidden_markov_model as models

    emission, n, d = model.emission, model.n_states, model.emission.n_columns
    flat = {"transition_matrix_concentration": 1 + 1e-6}
    if isinstance(emission, hm.Categorical):
        return models.CategoricalHMM(n, 1, emission.n_symbols, **flat), {"emission_probs": emission.probs[:, None]}
    means, scales = {"emission_means": emission.means}, {"emission_scale_diags": np.sqrt(emission.variances)}
    if isinstance(emission, hm.GaussianMixture):
        peer = models.DiagonalGaussianMixtureHMM(n, emission.weights.shape[1], d, **flat)
        return peer, {"emission_weights": emission.weights, **means, **scales}
    if emission.covariance == "diag":
        return models.DiagonalGaussianHMM(n, d, **flat), {**means, **scales}
    return models.GaussianHMM(n, d, **flat), {**means, "emission_covariances": emission.covariances}


def pomegranate(model, x, lengths):
    """It loops over time in Python, so it competes on batches only."""
    import torch

    if len(lengths) > 1 and len(set(lengths)) == 1 and lengths[0] <= 1000 and not hasattr(model.emission, "weights"):
        # float32 is its faster mode.
        yield "pomegranate", _pomegranate_operations(model, x.reshape(len(lengths), lengths[0], -1), torch.float32)


def _pomegranate_operations(model, batch, dtype):
    import torch
    from pomegranate.distributions import Categorical, Normal
    from pomegranate.hmm import DenseHMM

    def tensor(array):
        return torch.tensor(array, dtype=dtype)

    def build():
        emission = model.emission
        if isinstance(emission, hm.Categorical):
            states = [Categorical(tensor(probs[None])) for probs in emission.probs]
        else:
            spread = emission.variances if emission.covariance == "diag" else emission.covariances
            states = [Normal(tensor(m), tensor(s), emission.covariance) for m, s in zip(emission.means, spread)]
        return DenseHMM(states, tensor(model.transitions), tensor(model.start), tensor(np.ones(model.n_states)))

    def em_step():
        learner.summarize(batch)
        learner.from_summaries()

    peer, learner = build(), build()
    batch = torch.tensor(batch) if batch.dtype.kind == "i" else tensor(batch)
    return {
        "score": lambda: peer.log_probability(batch).double().sum().item(),
        "smooth": lambda: peer.predict_proba(batch).numpy().reshape(-1, model.n_states),
        "Viterbi": lambda: peer.viterbi(batch).numpy().ravel(),
        # It always learns end probabilities too, so its transitions cannot be compared.
        "EM step": em_step,
    }


PEERS = {"hmmlearn": hmmlearn, "dynamax": dynamax, "pomegranate": pomegranate}
