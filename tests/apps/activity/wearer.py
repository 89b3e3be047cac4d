"""A simulated accelerometer on someone who stands, walks, runs, and now and then falls and lies."""

import numpy as np

COLUMNS = ["acc_x", "acc_y", "acc_z"]
RATE = 25


def episode(name, seconds, rng, rate):
    t = np.arange(round(seconds * rate)) / rate
    tilt = {"lie": np.pi / 2 + 0 * t, "fall": np.pi / 2 * t / seconds}.get(name, 0 * t)
    pace, force = {"walk": (1.8, 0.3), "run": (2.8, 0.8), "fall": (0.5 / seconds, 1.5)}.get(name, (0, 0))
    swing = force * np.sin(2 * np.pi * pace * t)
    x = np.column_stack([np.sin(tilt) + 0.4 * swing, 0 * t, np.cos(tilt) + swing])
    return x + rng.normal(0, 0.05, x.shape), [name] * len(t)


def recording(seed, rounds=4, rate=RATE, fall_seconds=0.6):
    rng, parts = np.random.default_rng(seed), []
    for _ in range(rounds):
        parts += [episode(name, rng.uniform(6, 12), rng, rate) for name in rng.permutation(["stand", "walk", "run"])]
        parts += [episode("fall", fall_seconds, rng, rate), episode("lie", rng.uniform(5, 9), rng, rate)]
    return np.concatenate([x for x, _ in parts]), np.array([str(name) for _, names in parts for name in names], object)


def table(seeds, **options):
    import pandas as pd

    frames = []
    for seed in seeds:
        x, labels = recording(seed, **options)
        times = np.arange(len(x)) / options.get("rate", RATE)
        frames.append(pd.DataFrame({"session": f"s{seed}", "time": times, **dict(zip(COLUMNS, x.T)), "label": labels}))
    return pd.concat(frames, ignore_index=True).round(4)


def in_bursts(frame, seconds=0.2):
    """Rows that are stamped as they arrive, a millisecond apart."""
    burst = (frame.time // seconds).astype(int)
    return frame.assign(time=((burst + 1) * seconds + 0.001 * frame.groupby(burst).cumcount()).round(3))
