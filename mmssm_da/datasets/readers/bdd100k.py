"""BDD100K, with the labels of 2018 or of 2020."""

from collections.abc import Iterator

from mmengine.registry import DATASETS

from ..cache import cached_map
from ..record import Box, Kind, Record
from .base import Reader, read_json

_FILES = {2020: 'labels/det_20/det_{}.json', 2018: 'labels/bdd100k_labels_images_{}.json'}
# Both releases get Cityscapes' names. The other rules are those of the official toolkit.
_RENAMED = {'pedestrian': 'person', 'motor': 'motorcycle', 'bike': 'bicycle', 'van': 'car', 'caravan': 'car'}
_IGNORED_AS = {'other person': 'person', 'other vehicle': 'car', 'trailer': 'truck'}


@DATASETS.register_module()
class BDD100KReader(Reader):
    """The frames of one time of day. Only the label file records that, so it is opened even for a target.

    Args:
        split: 'train' or 'val'.
        time_of_day: 'daytime', 'night', 'dawn/dusk', or None for all.
        release: 2018 or 2020; by default the newer of those present.
    """

    def __init__(self, root: str, split: str, time_of_day: str | None = 'daytime', release: int | None = None) -> None:
        super().__init__(root, 'the 100K images and the detection labels from https://www.bdd100k.com')
        if release not in (None, *_FILES):
            raise ValueError(f'BDD100K has the releases 2018 and 2020, not {release!r}.')
        self.split, self.time_of_day, self.release = split, time_of_day, release

    def __str__(self) -> str:
        return f'BDD100K {self.split}, {self.time_of_day or "all day"}' + (
            f', {self.release} labels' if self.release else ''
        )

    def records(self) -> Iterator[Record]:
        folder = self.locate(f'images/100k/{self.split}')
        names = {
            release: name.format(self.split) for release, name in _FILES.items() if self.release in (None, release)
        }
        file = self.locate(*names.values())
        self.release = next(release for release, name in names.items() if file.match(name))
        with self.reading(file):
            for frames in cached_map(
                _read_frames, [str(file)], f'Boxes of BDD100K {self.split}', self.problems
            ).values():
                for name, time_of_day, boxes in frames:
                    if self.time_of_day in (None, time_of_day):
                        yield Record(str(folder / name), [Box(*box) for box in boxes], str(file))


def _read_frames(file: str) -> list[tuple[str, str | None, list[Box]]]:
    frames = []
    for frame in read_json(file):
        boxes = [_box(label) for label in frame.get('labels') or () if label.get('box2d')]
        frames.append((frame['name'], (frame.get('attributes') or {}).get('timeofday'), boxes))
    return frames


def _box(label: dict) -> Box:
    name, edges = label['category'], label['box2d']
    crowd = name in _IGNORED_AS or (label.get('attributes') or {}).get('crowd')
    name = _IGNORED_AS.get(name) or _RENAMED.get(name, name)
    return Box(name, edges['x1'], edges['y1'], edges['x2'] + 1, edges['y2'] + 1, Kind.CROWD if crowd else Kind.ORDINARY)
