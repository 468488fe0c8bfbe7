"""Finding the checkpoint that a run chose."""

from pathlib import Path

SELECTED_FILE = 'selected.pth'


def chosen_checkpoint(work_dir: Path) -> Path:
    """The best on validation, or else the one chosen without labels, or else the last."""
    best = sorted(work_dir.glob('best_*.pth'), key=lambda path: path.stat().st_mtime)
    if found := best[-1:] or list(work_dir.glob(SELECTED_FILE)):
        return found[0]
    if not (pointer := work_dir / 'last_checkpoint').exists():
        raise FileNotFoundError(f'{work_dir} holds no checkpoint of a run.')
    return work_dir / Path(pointer.read_text().strip()).name
