"""What the formats with one annotation file for each image share."""

import os
from abc import abstractmethod
from collections.abc import Iterator

from ..images import find_files
from ..record import Problem, Record, bad_file
from .base import Reader
from .matching import ImageIndex


class PerImageReader(Reader):
    """Pairs each annotation below ``root`` with the image of the same name below ``root / images``.

    An image with no annotation has no objects, if other images in its folder have one.
    """

    suffix: str

    def __init__(self, root: str, images: str = '') -> None:
        super().__init__(root)
        self.image_folder = images

    def __str__(self) -> str:
        return str(self.root)

    @abstractmethod
    def parse(self, file: str, index: ImageIndex) -> Record | None:
        """The record of one file, with an empty path if its image is gone, or None if it is no annotation."""

    def records(self) -> Iterator[Record]:
        index = ImageIndex(self.locate(self.image_folder))
        origins: dict[str, str] = {}
        for file in find_files(self.root, [self.suffix]):
            with self.reading(file):
                if (record := self.parse(file, index)) is None:
                    continue
                if not record.path:
                    self.problems.append(
                        Problem(file, f'has no image below {index.folder}, and is left out.', fatal=False)
                    )
                    continue
                if origins.setdefault(record.path, file) != file:
                    raise bad_file(record.path, f'is annotated by both {origins[record.path]} and {file}. Remove one.')
                yield record
        folders = {os.path.dirname(path) for path in origins}
        bare = [path for path in index.paths if path not in origins and os.path.dirname(path) in folders]
        if bare:
            cause = f'and {len(bare) - 1} more images have no {self.suffix} file, and count as having no objects.'
            self.problems.append(Problem(bare[0], cause, fatal=False))
        if skipped := [path for path in index.paths if os.path.dirname(path) not in folders]:
            cause = f'and {len(skipped) - 1} more images are in folders with no annotated image, and are left out.'
            self.problems.append(Problem(skipped[0], cause, fatal=False))
        yield from (Record(path, []) for path in bare)
