"""A simulated person who exercises, the faults of a pose estimator, and two baseline counters."""

import numpy as np

from hidmark.apps.reps import COCO
from hidmark.apps.reps.skeleton import JOINTS, angles

#: The joint that each exercise bends, and its angle at rest and at the far end.
MOVES = {"push-up": ("elbow", 165, 75), "squat": ("knee", 172, 80), "curl": ("elbow", 165, 50)}


def attempts(rng, count, partial=0.0, seconds=2.0, fps=30):
    """How far into the movement each frame is, and the first and last frame of each full repetition."""
    parts, full = [np.zeros(int(rng.uniform(0.3, 2) * fps))], []
    for _ in range(count):
        is_partial = rng.random() < partial
        depth = rng.uniform(0.35, 0.65) if is_partial else rng.uniform(0.9, 1.05)
        length, first = int(seconds * rng.uniform(0.75, 1.3) * fps), sum(map(len, parts))
        pause = rng.exponential(0.1 * seconds) + 3 * (rng.random() < 0.05)
        parts += [depth * np.sin(np.linspace(0, np.pi, length)) ** 2, np.zeros(int(pause * fps))]
        full += [] if is_partial else [(first, first + length)]
    return np.concatenate(parts), full


def limb(start, length, degrees):
    return start + length * np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], axis=-1)


def side_view(exercise, depth, angle_range=None):
    """(frames, 17, 2) COCO points in millimetres, with y down."""
    rest, far = angle_range or MOVES[exercise][1:]
    bend, zero = 180 - (rest + (far - rest) * depth), np.zeros((len(depth), 2))
    if exercise == "push-up":
        wrist = zero + np.array([1300, 0])
        elbow = limb(wrist, 260, 90 + bend / 2)
        shoulder = limb(elbow, 300, 90 - bend / 2)
        ankle, knee, hip, head = (share * shoulder for share in (0, 0.31, 0.62, 1.17))
    else:
        legs, arms = (bend, 10 + 0 * bend) if exercise == "squat" else (5 + 0 * bend, bend)
        ankle, lean = zero, 90 - 0.35 * legs
        knee = limb(ankle, 420, 90 - 0.35 * legs)
        hip = limb(knee, 430, 90 + 0.65 * legs)
        shoulder, head = limb(hip, 500, lean), limb(hip, 720, lean)
        elbow = limb(shoulder, 300, -90 + 0.7 * legs)
        wrist = limb(elbow, 260, -90 + 0.7 * legs + arms)
    pairs = [
        part + np.array([shift, 0])
        for part in (head, head, shoulder, elbow, wrist, hip, knee, ankle)
        for shift in (-25, 25)
    ]
    return np.stack([head, *pairs], axis=1) * [1, -1] + [1000, 2000]


NAMES = [COCO[0], *COCO[5:]]


def filmed(knee=0, trunk=0, elbow=0, shoulder=0, turn=0, tilt=0):
    """(frames, 13, 3) pixels of a body whose joints bend by these degrees, which may differ by frame.

    With no `turn` the camera sees the person's side, and at 90 their front. `tilt` rotates the picture.
    """
    knee, trunk, elbow, shoulder, turn, tilt = np.broadcast_arrays(knee, trunk, elbow, shoulder, turn, tilt)
    ankles = np.zeros((len(knee), 2))
    knees = limb(ankles, 100, 90 - knee / 2)
    hips = limb(knees, 100, 90 + knee / 2)
    shoulders = limb(hips, 130, 90 - trunk)
    elbows = limb(shoulders, 70, shoulder - trunk - 90)
    wrists = limb(elbows, 65, shoulder + elbow - trunk - 90)
    pairs = [part for part in (shoulders, elbows, wrists, hips, knees, ankles) for _ in range(2)]
    forward, up = np.stack([limb(shoulders, 45, 90 - trunk), *pairs], axis=1).transpose(2, 0, 1)
    ground = (forward + 1j * np.array([0, *[30, -30] * 6])) * np.exp(-1j * np.radians(turn))[:, None]
    picture = (ground.real - 1j * up) * np.exp(1j * np.radians(tilt))[:, None]
    points = np.stack([picture.real + 600, picture.imag + 700, ground.imag], axis=2)
    return points + np.random.default_rng(0).normal(0, 1, points.shape)


def spoil(points, rng, jitter=15.0, wild=0.02, missing=0.1):
    """Add jitter to every point, throw all the points of some frames about, and lose some points."""
    noisy = points + rng.normal(0, jitter, points.shape)
    frames = rng.random(len(points)) < wild
    noisy[frames] += rng.normal(0, 300, noisy[frames].shape)
    noisy[rng.random(points.shape[:2]) < missing] = np.nan
    return noisy


def joint_angle(points, joint, names=COCO):
    return angles(points, [[names.index(name) for name in JOINTS[joint]]])[:, 0]


def median_rule(degrees):
    """Drop missing frames, take a 7-frame median, and count falls between thresholds at 70% and 30% of the range."""
    seen = degrees[~np.isnan(degrees)]
    smooth = np.median(np.lib.stride_tricks.sliding_window_view(np.pad(seen, 3, mode="edge"), 7), axis=1)
    low, high = np.percentile(smooth, [5, 95])
    if high - low < 35:
        return 0
    share = (smooth - low) / (high - low)
    return int((np.diff((share[(share > 0.7) | (share < 0.3)] > 0.5).astype(int)) < 0).sum())


def peak_rule(points, fps):
    """SciPy's prominent peaks of the first principal component, after the same median."""
    from scipy.ndimage import median_filter
    from scipy.signal import find_peaks

    rows, flat = np.arange(len(points)), points.reshape(len(points), -1)
    if np.isnan(flat).all(axis=0).any():
        return 0
    filled = np.column_stack([np.interp(rows, rows[x == x], x[x == x]) for x in flat.T])
    smooth = median_filter(filled, (7, 1), mode="nearest")
    centred = smooth - smooth.mean(axis=0)
    signal = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1]
    signal = signal if signal[0] < 0 else -signal
    return len(find_peaks(signal, prominence=0.5 * np.ptp(signal), distance=0.5 * fps)[0])
