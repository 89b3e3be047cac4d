"""One path from two sensors that take turns: a lidar gives positions, and a radar range, bearing and range rate.

    python examples/lidar_radar.py lidar_radar.csv

The file has the columns time, x, y, range, bearing, range_rate, true_x and true_y, with a row every 0.05 s and the
other sensor's cells empty. It is the simulated track of Udacity's CarND-Extended-Kalman-Filter-Project (MIT licence),
as a table. This draws lidar_radar.png.
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import hidmark as hm

STEP, ACCELERATION_VARIANCE = 0.05, 9


def sensors(states):
    x, y, x_speed, y_speed = states.T
    distance = np.hypot(x, y)
    return np.column_stack([x, y, distance, np.arctan2(y, x), (x * x_speed + y * y_speed) / distance])


table = np.genfromtxt(sys.argv[1], delimiter=",", names=True)
readings = np.column_stack([table[name] for name in ("x", "y", "range", "bearing", "range_rate")])
push = np.kron([[STEP**2 / 2], [STEP]], np.eye(2))  # what an acceleration does to the state in one step
model = hm.NonlinearGaussian(
    start_mean=[*readings[0, :2], 0, 0],
    start_covariance=[1, 1, 1000, 1000],
    dynamics=np.eye(4) + STEP * np.eye(4, k=2),
    dynamics_noise=ACCELERATION_VARIANCE * push @ push.T,
    observation=sensors,
    observation_noise=np.square([0.15, 0.15, 0.3, 0.03, 0.3]),
    angles=[3],
)

truth, smoothed = np.column_stack([table["true_x"], table["true_y"]]), model.smooth(readings).means[:, :2]
radar = table["range"][:, None] * np.column_stack([np.cos(table["bearing"]), np.sin(table["bearing"])])
paths = {
    "radar": radar,
    "lidar": readings[:, :2],
    "filtered": model.filter(readings).means[:, :2],
    "smoothed": smoothed,
}
for name, path in paths.items():
    print(f"{name}: off by {np.sqrt(np.nanmean(np.square(path - truth).sum(axis=1))):.2f} m")

figure = Figure(figsize=(10, 5), layout="constrained")
ax = figure.subplots()
for name in ("lidar", "radar"):
    ax.plot(*paths[name].T, ".", markersize=4, label=name)
ax.plot(*smoothed.T, color="black", linewidth=1, label="smoothed")
ax.set(xlabel="x, m", ylabel="y, m", aspect="equal")
ax.legend()
figure.savefig("lidar_radar.png", dpi=85, bbox_inches="tight")
