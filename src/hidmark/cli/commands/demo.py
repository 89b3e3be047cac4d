"""hidmark demo"""

import typer


def register(app: typer.Typer) -> None:
    app.command()(demo)


def demo() -> None:
    """Find the regimes in a century of earthquakes, and decode a small model that is built by hand."""
    _earthquakes()
    _walking_or_running()


def _earthquakes() -> None:
    import hidmark as hm
    from hidmark.cli.describe import describe_model
    from hidmark.datasets import EARTHQUAKES

    print("Earthquakes of magnitude 7 or more in each year, 1900-2006 (US Geological Survey, public domain).")
    print("Are there calm and active periods?\n")
    model = hm.fit(EARTHQUAKES, 2).model.replace(states=["calm", "active"])
    path, ahead = model.viterbi(EARTHQUAKES), model.forecast(EARTHQUAKES)
    years = path.batch.times
    spans = [f"{years[stay.start]:.0f}-{years[stay.stop - 1]:.0f}" for stay in path.segments() if stay.state == 1]
    mean, lower, upper = (part.item() for part in (ahead.mean, ahead.lower, ahead.upper))
    print(f"{describe_model(model)}\n\nActive periods: {', '.join(spans)}.")
    print(f"Forecast for {ahead.times[0]:.0f}: {mean:.1f} earthquakes, and from {lower:.0f} to {upper:.0f} with 95%.")
    print(f"\nFor a report with pictures, run:\n  hidmark fit {EARTHQUAKES} --states 1-4 --report earthquakes.html\n")


def _walking_or_running() -> None:
    import hidmark as hm

    speeds = hm.Categorical([[0.7, 0.25, 0.05], [0.1, 0.3, 0.6]], symbols=["slow", "medium", "fast"])
    model = hm.HMM([0.8, 0.2], [[0.9, 0.1], [0.1, 0.9]], speeds, states=["walk", "run"], columns=["speed"])
    x = ["slow", "slow", "fast", "slow", "slow", "medium", "fast", "fast", "medium", "fast"]
    path, score = model.viterbi(x), model.log_likelihood(x)
    guesses = [model.states[state] for state in speeds.log_density(x).argmax(axis=1)]
    differing = [str(frame) for frame, pair in enumerate(zip(guesses, path.labels), start=1) if pair[0] != pair[1]]
    print("A model can also be written down. Someone walks or runs, and we see only their speed.\n")
    print(f"Observed:        {' '.join(x)}")
    print(f"Frame by frame:  {' '.join(guesses)}")
    print(f"Decoded:         {' '.join(path.labels)}")
    print(f"\nGuessing from each frame alone gets frame {', '.join(differing)} wrong: one fast step is not a run.")
    print(f"Log-likelihood: {score:.4f}. Log-probability of the decoded path: {path.log_prob:.4f}.")
