"""Images with no annotations."""

from collections.abc import Iterable

from mmengine.registry import DATASETS

from ..images import find_files
from ..record import Problem, Record, bad_file
from .base import Reader

_UNSUPPORTED = ('.heic', '.heif', '.dng', '.cr2', '.cr3', '.nef', '.arw')


@DATASETS.register_module()
class FolderReader(Reader):
    """Every image at any depth below ``root / folder``."""

    def __init__(self, root: str, folder: str = '', download: str = '') -> None:
        super().__init__(root, download)
        self.folder = folder

    def __str__(self) -> str:
        return str(self.root / self.folder)

    def images(self) -> Iterable[str]:
        folder = self.locate(self.folder)
        if skipped := find_files(folder, _UNSUPPORTED):
            cause = (
                f'and {len(skipped) - 1} more HEIC or camera raw files are left out. Export them as JPEG to use them.'
            )
            self.problems.append(Problem(skipped[0], cause, fatal=False))
        return find_files(folder)

    def records(self) -> Iterable[Record]:
        raise bad_file(self, 'is read as a bare folder, which has no labels. It can only be an unlabelled target.')
