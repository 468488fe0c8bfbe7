"""Images with no annotations."""

from collections.abc import Iterable

from mmengine.registry import DATASETS

from ..images import find_files
from ..record import Record, bad_file
from .base import Reader


@DATASETS.register_module()
class FolderReader(Reader):
    """Every image at any depth below ``root / folder``."""

    def __init__(self, root: str, folder: str = '', download: str = '') -> None:
        super().__init__(root, download)
        self.folder = folder

    def __str__(self) -> str:
        return str(self.root / self.folder)

    def images(self) -> Iterable[str]:
        return find_files(self.locate(self.folder))

    def records(self) -> Iterable[Record]:
        raise bad_file(self, 'is read as a bare folder, which has no labels. It can only be an unlabelled target.')
