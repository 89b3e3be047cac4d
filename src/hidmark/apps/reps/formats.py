"""Keypoint files: tables, NumPy arrays, and Ultralytics' JSON and label folders."""

import io
import json
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import msgspec
import numpy as np

from hidmark.apps.reps.columns import PoseColumns, plain_id
from hidmark.apps.reps.keypoints import from_array, names_for, split_channels
from hidmark.apps.reps.poses import Poses
from hidmark.arrays import FloatArray
from hidmark.errors import DataError, FormatError
from hidmark.runtime.files import PathLike, is_stream, open_bytes, open_text

if TYPE_CHECKING:
    from hidmark.io.tables import ReadOptions

_NUMBERED = re.compile(r"(.*?)_?(\d{1,15})")
_BOX_FIELDS, _FEWEST_POINTS = 5, 3
#: Nearly all pose models give confidences, so labels are read without them only if that scatters this much less.
_CLEARLY_LESS = 0.8
_NOT_A_SEPARATOR = re.compile(r"[^\s,]")


class _Keypoints(msgspec.Struct):
    x: list[float | None]
    y: list[float | None]
    visible: list[float | None] | None = None


class _Detection(msgspec.Struct):
    keypoints: _Keypoints
    track_id: int | str | None = None
    frame: Annotated[int, msgspec.Meta(ge=0, le=2**53)] | None = None


class _Frame(NamedTuple):
    place: str  # in its file, for messages
    people: list[_Detection]


def read_poses(path: PathLike, by: str | None = None, options: "ReadOptions | None" = None) -> Poses:
    """Read a table, a .npy array, Ultralytics' JSON, or a folder of its labels or JSON with one file a frame.

    Files may be gzipped, and `-` is standard input. `by` and `options` are for tables.
    """
    if Path(path).is_dir():
        return _read_folder(Path(path))
    if is_stream(path):
        # A pipe can be read once only, and its kind must be seen first.
        with tempfile.TemporaryDirectory(prefix="hidmark-") as folder, open_bytes(path) as stream:
            Path(folder, "input").write_bytes(stream.read())
            try:
                return read_poses(Path(folder, "input"), by, options)
            except FormatError as error:
                raise FormatError(str(error).replace(str(Path(folder, "input")), str(path))) from None
    with open_bytes(path) as stream:
        opening = stream.read(256)
        if opening.startswith(b"\x93NUMPY"):
            try:
                array = np.load(io.BytesIO(opening + stream.read()), allow_pickle=False)
            except (ValueError, EOFError) as error:
                raise FormatError(f"{path} is not a whole array of numbers: {error}") from None
            return from_array(array)
    if re.match(rb'(\xef\xbb\xbf)?\s*(\[\s*[][{"]|\{)', opening):
        frames = list(_json_frames(path))
        if len(frames) == 1 and not any(person.frame is not None for person in frames[0].people):
            raise FormatError(f"{path} holds one frame. Write one list of detections for each frame, one to a line.")
        return _from_detections(enumerate(frames))
    return _read_table(path, by, options)


def _read_table(path: PathLike, by: str | None, options: "ReadOptions | None") -> Poses:
    from hidmark.io.tables import read_table
    from hidmark.io.tables.reading import NUMBERS, WORDS

    with read_table(path, options) as table:
        columns = PoseColumns.of(table.names, by)
        ids = None if columns.by is None else table.column(columns.by, WORDS)
        return columns.poses(
            lambda name: table.column(name, NUMBERS), lambda name: table.times(name, elapsed=True), ids, table.locate
        )


def _json_frames(path: PathLike) -> Iterator[_Frame]:
    """From one list of frames or from one list after another."""
    with open_text(path) as stream:
        text = stream.read()
    decoder, position, line = json.JSONDecoder(), 0, 1
    while opening := _NOT_A_SEPARATOR.search(text, position):
        first = opening.start()
        line += text.count("\n", position, first)
        try:
            document, position = decoder.raw_decode(text, first)
        except json.JSONDecodeError as error:
            raise FormatError(f"{path}, line {error.lineno}: this is not valid JSON ({error.msg}).") from None
        except (RecursionError, ValueError):
            raise FormatError(f"{path}, line {line}: this is not a list of detections.") from None
        nested = isinstance(document, list) and document and not isinstance(document[0], dict)
        for index, frame in enumerate(document if nested else [document]):
            place = f"{path}, frame {index}" if nested else f"{path}, line {line}"
            yield _Frame(place, _detections(frame, place))
        line += text.count("\n", first, position)


def _detections(frame: object, place: str) -> list[_Detection]:
    try:
        frame = json.loads(frame) if isinstance(frame, str) else frame  # which, unlike msgspec, takes Python's NaN
        return msgspec.convert([frame] if isinstance(frame, dict) else frame, list[_Detection], strict=False)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise FormatError(f"{place}: this is not a list of Ultralytics pose detections ({error}).") from None


def _from_detections(frames: Iterable[tuple[int, _Frame]]) -> Poses:
    """From frames with their numbers."""
    rows: list[tuple[Sequence[float | None], ...]] = []
    numbers, ids = [], []
    for number, (place, people) in frames:
        for person in people:
            x, y, confidence = person.keypoints.x, person.keypoints.y, person.keypoints.visible
            rows.append((x, y, [1.0] * len(x) if confidence is None else confidence))
            if {*map(len, rows[-1])} != {len(rows[0][0])}:
                raise FormatError(f"{place}: x, y and visible must each have {len(rows[0][0])} numbers.")
            numbers.append(number if person.frame is None else person.frame)
            ids.append(plain_id(person.track_id))
    array = np.array(rows, np.float64).reshape(len(rows), 3, len(rows[0][0]) if rows else 0).transpose(0, 2, 1)
    return Poses(split_channels(array, "xyc"), np.array(numbers, np.int64), ids, names_for(array.shape[1]))


def parse_json_line(line: str, number: int, place: str) -> Poses:
    """One frame of a live stream."""
    return _from_detections([(number, _Frame(place, _detections(line, place)))])


def _read_folder(folder: Path) -> Poses:
    folder = folder / "labels" if (folder / "labels").is_dir() else folder
    named = [(file, _NUMBERED.fullmatch(file.stem)) for file in folder.iterdir() if not file.name.startswith(".")]
    for suffix in (".txt", ".json"):
        files = sorted((int(found[2]), found[1], file) for file, found in named if found and file.suffix == suffix)
        videos = sorted({video for _, video, _ in files})
        if len(videos) > 1:
            raise DataError(f"{folder} holds several videos ({', '.join(videos[:5])}). Give each a folder of its own.")
        if files and suffix == ".txt":
            return _from_labels([(number, file) for number, _, file in files])
        if files:
            return _from_detections((number, frame) for number, _, file in files for frame in _json_frames(file))
    raise FormatError(f"{folder} has no files named like video_12.txt or video_12.json, with the frame's number.")


def _from_labels(files: list[tuple[int, Path]]) -> Poses:
    """Lines of `class cx cy w h`, the keypoints, and perhaps the box's confidence and the track's id."""
    rows, frames, places = [], [], []
    for number, file in files:
        with open_text(file) as stream:
            for line, fields in enumerate(map(str.split, stream), start=1):
                if fields:
                    rows.append(_label_row(fields, f"{file}, line {line}"))
                    frames.append(number)
                    places.append((file, line))
    if not rows:
        return _from_detections([])
    widths = np.array(list(map(len, rows)))
    usual = np.flatnonzero(widths == np.bincount(widths).argmax())
    sample = np.array([rows[row][_BOX_FIELDS:] for row in usual[:: len(usual) // 500 + 1]])
    n_points, channels = _label_layout(sample, "{}, line {}".format(*places[usual[0]]))
    stop = _BOX_FIELDS + n_points * len(channels)
    if (wrong := (widths < stop) | (widths > stop + 2)).any():
        (file, line), width = places[wrong.argmax()], widths[wrong.argmax()]
        raise FormatError(f"{file}, line {line} has {width} fields, but the others have {stop} to {stop + 2}.")
    points = split_channels(
        np.array([row[_BOX_FIELDS:stop] for row in rows]).reshape(len(rows), n_points, -1), channels
    )
    # One further field is the id or the confidence, and confidences are not all whole numbers.
    single_is_id = widths.max() < stop + 2 and all(row[-1].is_integer() for row in rows if len(row) == stop + 1)
    ids = [int(row[-1]) if len(row) == stop + 2 - single_is_id else None for row in rows]
    return Poses(points, np.array(frames), ids, names_for(n_points), normalized=True)


def _label_row(fields: list[str], place: str) -> FloatArray:
    try:
        row = np.array(fields, np.float64)
    except ValueError as error:
        raise FormatError(f"{place}: {error}.") from None
    if not np.isfinite(row[-1]):
        raise FormatError(f"{place} ends in {fields[-1]}, which is not a finite number.")
    return row


def _label_layout(fields: FloatArray, place: str) -> tuple[int, str]:
    """How many points the (lines, fields) after the box hold, and their channels. The file does not say.

    A person's x, y and confidences each cluster, so the true stride mixes them least.
    """
    width = fields.shape[1]
    if width < 2 * _FEWEST_POINTS:
        raise FormatError(f"{place} has {width + _BOX_FIELDS} fields: a box, but no keypoints. Use a pose model.")
    has_id = bool((fields[:, -1] % 1 == 0).all() and fields[:, -1].any())
    n_flat, n_with_confidence = (width - has_id) // 2, width // 3
    flat, with_confidence = _scatter(fields, n_flat, 2), _scatter(fields, n_with_confidence, 3)
    is_flat = n_with_confidence < _FEWEST_POINTS or flat < _CLEARLY_LESS * with_confidence
    return (n_flat, "xy") if is_flat else (n_with_confidence, "xyc")


def _scatter(fields: FloatArray, n_points: int, stride: int) -> float:
    """The geometric mean of the channels' variances within a line. Zeros stand for missing points."""
    points = np.ma.masked_equal(np.nan_to_num(fields[:, : n_points * stride]), 0).reshape(len(fields), -1, stride)
    variances = np.ma.filled(points.var(axis=1, ddof=1).mean(axis=0), 0.0)
    return float(np.exp(np.log(variances + 1e-12).mean()))
