"""``mmssm-da predict``: a checkpoint on images, folders and videos."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from tqdm import tqdm

from mmssm_da.datasets.record import bad_file
from mmssm_da.deployment.fast import accelerate
from mmssm_da.deployment.outputs import Predictions, VideoWriter, save_picture
from mmssm_da.deployment.sources import Source, Video, find_sources, read_image
from mmssm_da.deployment.trained import TrainedModel
from mmssm_da.engine.memory import keep_freed_memory

_BATCH_PIXELS = {'cpu': 1 << 19, 'other': 1 << 23}  # On a CPU, larger batches only fall out of the cache.
_HELD_PIXELS = 1 << 25  # of the decoded originals that wait in a batch
_AHEAD = 4  # images that are decoded ahead, or wait to be drawn


class Outcome(NamedTuple):
    predictions: dict[str, Any]  # what predictions.json holds
    problems: list[str]
    path: Path

    @property
    def failed(self) -> bool:
        return bool(self.problems)

    def __str__(self) -> str:
        boxes = f' with {len(self.predictions["annotations"])} boxes' if 'annotations' in self.predictions else ''
        problems = f' {len(self.problems)} files could not be read or drawn.' * self.failed
        return f'Wrote {self.path}: {len(self.predictions["images"])} images{boxes}.{problems}'


class _Picture(NamedTuple):
    fields: dict[str, Any]
    image: np.ndarray
    item: dict  # the image after the test pipeline
    draw: Callable[..., None]


def predict(
    checkpoint: str | Path,
    inputs: str | Path | Sequence[str | Path],
    output: str | Path,
    score_threshold: float = 0.3,
    draw: bool = True,
    fp32: bool = False,
    device: str | None = None,
) -> Outcome:
    """Write ``predictions.json`` in ``output``, and drawn copies under ``output/drawn``.

    Args:
        score_threshold: Boxes below it are left out. A classifier always gives its best class.
        fp32: Do not use bf16, even if the hardware has it.
        device: By default a GPU, if there is one.
    """
    if not 0 <= score_threshold <= 1:
        raise ValueError(f'The score threshold must be from 0 to 1, not {score_threshold}.')
    output = Path(output)
    sources, complaints = find_sources([inputs] if isinstance(inputs, str | Path) else inputs, output / 'drawn')
    if not sources:
        raise ValueError(' '.join(complaints) or 'Give at least one input.')
    output.mkdir(parents=True, exist_ok=True)
    trained = TrainedModel(checkpoint, device)
    accelerate(trained.model, bf16=not fp32)
    keep_freed_memory()
    if trained.detects:
        trained.set_score_threshold(score_threshold)
    predictions = Predictions(trained.classes, trained.detects)
    outcome = Outcome(predictions.data, [], output / 'predictions.json')

    with contextlib.ExitStack() as stack:
        progress = stack.enter_context(tqdm(desc='Predict', total=len(sources), unit='image'))

        def complain(problem: object) -> None:
            if problem is not None:
                outcome.problems.append(str(problem))
                progress.write(str(problem), progress.fp)

        for complaint in complaints:
            complain(complaint)
        videos = stack.enter_context(contextlib.closing(VideoWriter()))
        readers, painter = stack.enter_context(ThreadPoolExecutor(2)), stack.enter_context(ThreadPoolExecutor(1))
        jobs = _jobs(sources, trained, output / 'drawn', videos, progress, complain)
        painting: deque[Future] = deque()
        limit = _BATCH_PIXELS['cpu' if trained.device.type == 'cpu' else 'other']
        for batch in _batches(_ahead(readers, jobs, complain), limit):
            for picture, sample in zip(batch, trained.predict([each.item for each in batch]), strict=True):
                marks = predictions.add(picture.fields, sample)
                if draw:
                    painting.append(painter.submit(picture.draw, picture.image, marks))
            while len(painting) > _AHEAD:
                complain(painting.popleft().exception())
            progress.update(len(batch))
        predictions.save(outcome.path)
        for future in painting:
            complain(future.exception())
    return outcome


def _jobs(
    sources: Sequence[Source],
    trained: TrainedModel,
    folder: Path,
    videos: VideoWriter,
    progress: tqdm,
    complain: Callable[[object], None],
) -> Iterator[Callable[[], _Picture]]:
    def prepare(fields: dict[str, Any], image: np.ndarray | str, draw: Callable[..., None]) -> _Picture:
        pixels = read_image(image) if isinstance(image, str) else image
        size = {'width': pixels.shape[1], 'height': pixels.shape[0]}
        try:
            return _Picture(fields | size, pixels, trained.prepare(pixels), draw)
        except cv2.error:
            raise bad_file(fields['file_name'], f'is too thin to resize: {size["width"]} x {size["height"]}.') from None

    taken = {source.name for source in sources}
    for source in sources:
        name, suffixes = source.name, ('.mp4',) if source.is_video else ('.jpg', '.jpeg')
        if not name.lower().endswith(suffixes):
            while name in taken:
                name += suffixes[0]
            taken.add(name)
        if not source.is_video:
            yield partial(prepare, {'file_name': source.name}, source.path, partial(save_picture, path=folder / name))
            continue
        try:
            video = Video(source.path)
            progress.total = (progress.total or 0) + max(video.length - 1, 0)
            write = partial(videos.write, path=folder / name, rate=video.rate)
            for number, frame in enumerate(video):
                fields = {'file_name': f'{source.name}/frame_{number:06d}.jpg'}
                yield partial(prepare, fields | {'video': source.name, 'frame': number}, frame, write)
        except ValueError as error:
            complain(error)


def _ahead(
    pool: ThreadPoolExecutor, jobs: Iterator[Callable[[], _Picture]], complain: Callable[[object], None]
) -> Iterator[_Picture]:
    """The results in order, with only a few in memory at once."""
    waiting: deque[Future] = deque()
    while True:
        waiting.extend(pool.submit(job) for _, job in zip(range(_AHEAD - len(waiting)), jobs, strict=False))
        if not waiting:
            return
        try:
            yield waiting.popleft().result()
        except (ValueError, OSError) as error:
            complain(error)


def _batches(pictures: Iterable[_Picture], limit: int) -> Iterator[list[_Picture]]:
    batch: list[_Picture] = []
    for picture in pictures:
        batch.append(picture)
        inputs, originals = sum(each.item['inputs'][0].numel() for each in batch), sum(x.image.size for x in batch) // 3
        if inputs >= limit or originals >= _HELD_PIXELS:
            yield batch
            batch = []
    if batch:
        yield batch
