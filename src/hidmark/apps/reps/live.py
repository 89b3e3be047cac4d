"""Counting as the frames arrive."""

from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from hidmark.apps.reps.counting import USUAL_FPS, Count, Rule, checked_method, count_track, has_true_angles, rule_angles
from hidmark.apps.reps.keypoints import from_frames
from hidmark.apps.reps.poses import Matcher, Poses, Track, even_track
from hidmark.apps.reps.skeleton import Exercise
from hidmark.arrays import FloatArray
from hidmark.errors import DataError

#: Seconds: of the past that is decoded, and after which a repetition is final.
_MEMORY, _SETTLED = 40.0, 12.0
#: The least and the most seconds between decodings.
_SOON, _AT_LATEST = 0.25, 1.5
#: Shares of the last repetition's way: beyond the first a person is out, and then within the second back.
_OUT, _BACK = 0.6, 0.2
#: A pose has changed if it differs by this share of its size.
_CHANGED = 0.1


class _Person:
    def __init__(self, who: Hashable) -> None:
        self.frames: deque[int] = deque()
        self.points: deque[FloatArray] = deque()
        self.count, self.n_settled = Count(who), 0
        self.decoded = -np.inf  # the frame at which that was last done
        #: The pose at that time, or at rest in the last repetition; and the way from there to its far end.
        self._origin: FloatArray | None = None
        self._way: FloatArray | None = None
        self._is_out = self.may_have_finished = False

    def watch(self, points: FloatArray) -> None:
        """Decoding is dear, so it waits for a return along the last repetition; before the first, for any change."""
        if self._origin is None:
            self.may_have_finished = True
        elif self._way is None:
            change, pose = _centred(points - self._origin), _centred(points)
            self.may_have_finished |= bool(np.vdot(change, change) > _CHANGED**2 * np.vdot(pose, pose))
        elif length := np.vdot(way := _centred(self._way + 0 * points), way):
            share = np.vdot(_centred(points - self._origin), way) / length
            self.may_have_finished |= bool(self._is_out and share < _BACK)
            self._is_out = bool(share > (_BACK if self._is_out else _OUT))

    def expect_more(self, track: Track) -> None:
        self._origin, self._way, self.may_have_finished = track.points[-1], None, False
        if self.count.reps and (last := self.count.reps[-1]).start >= track.frames[0]:
            # An unfinished return is no sample of rest, so the start is used.
            rest, far = track.points[np.searchsorted(track.frames, [last.start, last.peak])]
            if np.isfinite(far - rest).mean() > 0.5:
                self._origin, self._way = rest, far - rest


def _centred(points: FloatArray) -> FloatArray:
    """(K, D) about the mean of those that are seen, with 0 for the others."""
    seen = points == points
    filled = np.where(seen, points, 0.0)
    return (filled - filled.sum(axis=0) / max(np.count_nonzero(seen[:, 0]), 1)) * seen


class LiveCounter:
    """Follows everyone in view, at a cost per frame that does not grow. The arguments are those of `count`.

    Each person's last 40 seconds are decoded as a repetition ends. Later repetitions show what a full one is, so
    those of the last 12 seconds can still be revised: a shallow first attempt counts until then, and is taken back.
    """

    def __init__(
        self,
        exercise: str | Exercise | Rule | None = None,
        *,
        fps: float | None = None,
        size: tuple[float, float] | None = None,
        names: Sequence[str] | None = None,
        channels: str | None = None,
    ) -> None:
        self._method, self._fps = checked_method(exercise, fps), fps
        self._size, self._names, self._channels = size, names, channels
        self._rate, self._frame = fps or USUAL_FPS, -1
        self._matcher = Matcher()
        self._people: dict[Hashable, _Person] = {}
        self._in_memory: dict[Hashable, _Person] = {}
        self._first: Poses | None = None
        self._true_angles = True

    @property
    def counts(self) -> list[Count]:
        """Everyone seen so far, including those who have left."""
        return [person.count for person in self._people.values()]

    def push(self, frame: object) -> list[Count]:
        """Add a frame: an Ultralytics or MediaPipe result, (points, channels), (people, points, channels), or None.

        Return the counts that have just changed.
        """
        if not isinstance(frame, Poses):
            frame = from_frames([frame], self._names, self._channels, self._frame + 1)
        self._remember(frame.sized(self._size) if len(frame.points) else frame)
        due = [person for person in self._in_memory.values() if self._is_due(person)]
        return [person.count for person in due if self._recount(person)]

    def flush(self) -> list[Count]:
        """End the recording, and return all the counts."""
        for person in self._in_memory.values():
            self._decode(person)
        return self.counts

    def _remember(self, poses: Poses) -> None:
        if not len(poses.points):
            self._frame += 1
            return
        if self._first is None:
            self._true_angles, self._first = has_true_angles(poses, self._method), poses
        if poses.points.shape[1:] != self._first.points.shape[1:]:
            raise DataError(f"Frame {poses.frames[0]} has other points or channels than the first. Give channels=.")
        ids, frame = self._matcher.identify(poses), int(poses.frames[0])
        if (self._people and frame <= self._frame) or len(set(ids)) < len(ids):
            raise DataError(f"Frame {frame} comes too late, or has one id twice.")
        self._frame = frame
        for who, points in zip(ids, poses.points):
            person = self._people.get(who) or self._people.setdefault(who, _Person(who))
            self._in_memory[who] = person
            person.frames.append(frame)
            person.points.append(points)
            person.watch(points)

    def _is_due(self, person: _Person) -> bool:
        is_urgent = person.may_have_finished or isinstance(self._method, Rule)
        return self._frame - person.decoded >= (_SOON if is_urgent else _AT_LATEST) * self._rate

    def _recount(self, person: _Person) -> bool:
        """Whether the count has changed."""
        before = person.count
        if person.frames[-1] > person.decoded:
            self._decode(person)
        elif self._frame - person.frames[-1] > _MEMORY * self._rate:
            self._decode(person)
            person.n_settled = person.count.count
            person.frames.clear()
            person.points.clear()
            del self._in_memory[before.track]
        person.decoded = self._frame
        return person.count.count != before.count

    def _decode(self, person: _Person) -> None:
        assert self._first is not None
        track = even_track(person.count.track, np.array(person.frames), np.array(person.points))
        settled = person.count.reps[: person.n_settled]
        peak = settled[-1].peak if settled else None
        recent = count_track(track, self._first.names, self._method, self._fps, self._true_angles, peak)
        fresh = tuple(rep for rep in recent.reps if not settled or rep.peak > settled[-1].end)
        # Without fresh repetitions, the last count's joint and confidence still describe the settled ones.
        described = recent if fresh or not settled else person.count
        person.count = replace(described, reps=settled + fresh, trace=None)
        person.expect_more(track)
        now = person.frames[-1]
        person.n_settled += sum(rep.end < now - _SETTLED * self._rate for rep in fresh)
        # A slow repetition is settled before its start is forgotten.
        forgotten = now - _MEMORY * self._rate
        person.n_settled = max(
            person.n_settled, len(settled) + sum(rep.start < forgotten + self._rate for rep in fresh)
        )
        self._forget(person, forgotten)

    def _forget(self, person: _Person, before: float) -> None:
        last_up = None
        while person.frames[0] < before:
            frame, points = person.frames.popleft(), person.points.popleft()
            if isinstance(self._method, Rule) and self._first is not None:
                degrees = rule_angles(points[None], self._first.names, self._method)[0]
                last_up = (
                    (frame, points) if degrees > self._method.up else None if degrees < self._method.down else last_up
                )
        # The rule remembers that the joint was up for however long it then stays between the thresholds.
        if last_up is not None:
            person.frames.appendleft(last_up[0])
            person.points.appendleft(last_up[1])
