"""Tell three appliances apart from one power meter, with a factorial HMM. The readings are simulated.

Usage: python examples/appliances.py

This draws appliances.png.
"""

import numpy as np
from matplotlib.figure import Figure

import hidmark as hm

MINUTES = 7 * 24 * 60


def household(watts, switching, noise):
    """Each appliance turns on and off by itself, and the meter reads their sum."""
    hidden = {
        name: hm.Hidden(f"{name}[-1]", [[1 - on, on], [off, 1 - off]], states=["off", "on"])
        for name, (on, off) in switching.items()
    }
    meter = hm.Observed.sum_of({name: [0, power] for name, power in watts.items()}, variance=noise**2)
    return hm.Network(hidden, {"meter": meter})


def draw(meter, path, names):
    hours = np.arange(24 * 60) / 60
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=[2, 1])
    top.plot(hours, meter[: len(hours)], color="black", linewidth=0.7)
    top.set(ylabel="meter, W")
    for row, name in enumerate(names):
        bottom.vlines(hours[path[name].states[: len(hours)] == 1], row - 0.4, row + 0.4, color=f"C{row}")
    bottom.set(xlabel="hour", xlim=(0, 24), yticks=range(len(names)), yticklabels=names, ylabel="found on")
    figure.savefig("appliances.png", dpi=85)


def main():
    watts = {"fridge": 120, "television": 200, "kettle": 2000}
    truth = household(watts, {"fridge": (0.03, 0.06), "television": (0.004, 0.015), "kettle": (0.005, 0.3)}, 40)
    training, testing = truth.sample(MINUTES, seed=0), truth.sample(MINUTES, seed=1)

    # Learning sees the meter alone. It starts from rough guesses, such as the labels on the appliances give.
    guess = household({"fridge": 90, "television": 260, "kettle": 1700}, dict.fromkeys(watts, (0.05, 0.05)), 100)
    model = guess.fit(training.observations).model
    path = model.viterbi(testing.observations)
    means = model.observed["meter"].emission.means.ravel()
    for name, alone in zip(watts, (0b100, 0b010, 0b001)):
        right = (path[name].states == testing[name].states).mean()
        print(f"{name}: {means[alone] - means[0]:.0f} W (truly {watts[name]}), right in {right:.1%} of minutes")
    draw(testing.to_dict()["meter"], path, list(watts))


if __name__ == "__main__":
    main()
