"""``mmssm-da plot``: the papers' figures, from a checkpoint and some images."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.manifold import TSNE
from sklearn.preprocessing import StandardScaler
from torch import Tensor
from tqdm import tqdm

from mmssm_da.deployment import probes
from mmssm_da.deployment.outputs import detection_marks
from mmssm_da.deployment.sources import find_sources, read_image
from mmssm_da.deployment.trained import TrainedModel
from mmssm_da.models.generalization.context import choose_donors, context_positions, move_context
from mmssm_da.models.generalization.tokens import feature_tokens, patch_tokens
from mmssm_da.visualization.figures import Panel, save_panels, save_scatters
from mmssm_da.visualization.sheet import Tile, save_sheet

_MOST_IN_A_GRID, _MOST_IN_A_SCATTER = 24, 10_000


class _Image(NamedTuple):
    path: str
    domain: str  # the input that it came from


def plot(
    kind: str,
    checkpoint: str | Path,
    inputs: Sequence[str | Path],
    output: str | Path,
    count: int | None = None,
    point: Sequence[float] | None = None,
    against: str | Path | None = None,
    score_threshold: float = 0.3,
) -> str:
    """Draw one figure. ``mmssm-da plot --help`` has the kinds and the options."""
    output = Path(output)
    if output.suffix.lower() not in ('.png', '.jpg', '.pdf'):
        raise ValueError(f'{output} should end in .png, .jpg or .pdf.')
    if kind == 'compare' and against is None:
        raise ValueError('compare needs a second checkpoint: add --against CHECKPOINT.')
    usual = 300 if kind == 'tsne' else max((2 if kind in ('features', 'similarity') else 6) // len(inputs), 1)
    images = _choose(inputs, usual if count is None else count, output)
    if len(images) > (most := _MOST_IN_A_SCATTER if kind == 'tsne' else _MOST_IN_A_GRID):
        raise ValueError(f'{kind} takes at most {most} images, not {len(images)}. Lower --count.')
    models = [TrainedModel(path) for path in (checkpoint, against) if path is not None]
    for trained in models:
        if trained.detects:
            trained.set_score_threshold(score_threshold)
    match kind:
        case 'tsne':
            _tsne(models[0], images, output)
        case 'features' | 'similarity':
            _maps(models[0], images, output, kind == 'similarity', point)
        case 'gradcam':
            _grad_cam(models[0], images, output)
        case 'refine':
            _refine(models[0], images, output)
        case 'compare':
            _compare(models, images, output)
        case _:
            raise ValueError(f'There is no plot {kind!r}. See `mmssm-da plot --help`.')
    return f'Wrote {output}, from {len(images)} images.'


def _choose(inputs: Sequence[str | Path], count: int, output: Path) -> list[_Image]:
    """A seeded sample of each input."""
    if count < 1:
        raise ValueError(f'--count must be at least 1, not {count}.')
    images, names = [], [Path(each).resolve().name for each in inputs]
    for given, name in zip(inputs, names, strict=True):
        sources, complaints = find_sources([given])
        if not (paths := [source.path for source in sources if not source.is_video]):
            raise ValueError(complaints[0] if complaints else f'{given} holds no image.')
        if Path(given).resolve() == output.resolve():
            raise ValueError(f'{output} is an input, and would be overwritten.')
        domain = name if names.count(name) == 1 else str(given)
        images += [_Image(path, domain) for path in sorted(random.Random(0).sample(paths, min(count, len(paths))))]
    return images


def _tsne(trained: TrainedModel, images: Sequence[_Image], output: Path) -> None:
    """Each input is a domain. An image's class is its folder's name if every folder is a class, and else predicted."""
    labelled = not trained.detects and all(Path(image.path).parent.name in trained.classes for image in images)
    vectors, classes, domains = [], [], []
    for image in tqdm(images, 'Features', unit='image'):
        found, labels = probes.embed(trained, probes.view(trained, read_image(image.path)))
        vectors.append(found)
        classes += [Path(image.path).parent.name if labelled else trained.classes[label] for label in labels]
        domains += [image.domain] * len(labels)
    if len(classes) < 5:
        raise ValueError(f'There are only {len(classes)} points. Give more images, or lower --score-threshold.')
    features = StandardScaler().fit_transform(torch.cat(vectors).numpy())  # A detector's levels differ in scale.
    # The default start, from PCA, is not a number if all features are alike, and scikit-learn then crashes.
    points = TSNE(perplexity=min(30, (len(classes) - 1) / 3), init='random', random_state=0).fit_transform(features)
    save_scatters(points, {'By class' if labelled else 'By predicted class': classes, 'By domain': domains}, output)


def _maps(
    trained: TrainedModel, images: Sequence[_Image], output: Path, similarity: bool, point: Sequence[float] | None
) -> None:
    rows = []
    for image in images:
        pixels = read_image(image.path)
        seen = probes.view(trained, pixels)
        place = seen.place(point or (pixels.shape[1] / 2, pixels.shape[0] / 2)) if similarity else None
        first = Panel(Path(image.path).name[-30:], seen.picture, point=place)
        before, after, change = [first], [first._replace(title='')], [first._replace(title='')]
        for name, pair in probes.block_maps(trained, seen).items():
            heats = [_similarity(each, place, seen.picture.shape) if place else each.norm(dim=2) for each in pair]
            limits = (-0.5, 1.0) if place else None
            for row, when, heat in ((before, 'before', heats[0]), (after, 'after', heats[1])):
                row.append(Panel(f'{name}, {when}', seen.picture, heat.numpy(), limits, place))
            if not place and pair[0].shape == pair[1].shape:
                added = pair[1] - pair[0]
                title = f'what it adds ({added.norm() / pair[0].norm():.0%})'
                change.append(Panel(title, seen.picture, added.norm(dim=2).numpy()))
        rows += [before, after, change] if len(change) == len(before) else [before, after]
    save_panels(
        rows,
        output,
        'Cosine similarity to the marked point' if similarity else 'Norm of the features, each map on its own scale',
    )


def _similarity(features: Tensor, place: tuple[float, float], size: Sequence[int]) -> Tensor:
    row, column = (
        min(int(place[1 - axis] / size[axis] * features.shape[axis]), features.shape[axis] - 1) for axis in (0, 1)
    )
    features = features - features.mean((0, 1))  # What all positions share would make them all alike.
    return F.cosine_similarity(features, features[row, column], dim=2)


def _grad_cam(trained: TrainedModel, images: Sequence[_Image], output: Path) -> None:
    views = [probes.view(trained, read_image(image.path)) for image in images]
    explained = [probes.explain(trained, seen) for seen in views]
    originals = [Panel(image.domain[-30:], seen.picture) for image, seen in zip(images, views, strict=True)]
    cams = [Panel(title, seen.picture, cam.numpy()) for seen, (title, cam) in zip(views, explained, strict=True)]
    save_panels([originals, cams], output, 'Grad-CAM of the highest score')


def _refine(trained: TrainedModel, images: Sequence[_Image], output: Path) -> None:
    """Training moves the tokens of a layer. This moves the patches of the image that they stand for."""
    if trained.detects or len(images) < 2:
        raise ValueError('refine needs a classifier, and at least two images.')
    refiner, views = probes.refiner_of(trained), [probes.view(trained, read_image(image.path)) for image in images]
    cams = torch.stack([probes.explain(trained, seen)[1] for seen in views])
    size, patch = views[0].picture.shape[:2], refiner.patch_size
    if refiner.layer:
        grids: list[Any] = []
        layer = trained.model.get_submodule(refiner.layer)
        with layer.register_forward_hook(lambda _, __, x: grids.append(feature_tokens(x, size).grid)), torch.no_grad():
            trained.model.extract_feat(views[0].inputs)
        patch = size[0] // grids[0][0]
    tokens = patch_tokens(torch.from_numpy(np.stack([seen.picture for seen in views])).movedim(3, 1).float(), patch)
    context = context_positions(
        F.interpolate(cams[:, None], tokens.grid, mode='bilinear').flatten(1), refiner.context_ratio
    )
    names = [image.domain for image in images]
    domains = torch.tensor([names.index(name) if len(set(names)) > 1 else i for i, name in enumerate(names)])
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        donors = choose_donors(torch.zeros(len(images)), 1.0, domains)
        shuffled, swapped = (
            tokens.restore(move_context(tokens.values, context, each, shuffle=True)).movedim(1, 3).byte().numpy()
            for each in (torch.full_like(donors, -1), donors)
        )
    rows = [
        [Panel(f'{i + 1}: {names[i][-26:]}', seen.picture) for i, seen in enumerate(views)],
        [Panel('Grad-CAM', seen.picture, cam.numpy()) for seen, cam in zip(views, cams, strict=True)],
        [Panel('PFS', picture) for picture in shuffled],
        [Panel(f'DCI, from {donor + 1}', picture) for picture, donor in zip(swapped, donors.tolist(), strict=True)],
    ]
    save_panels(rows, output, 'Patch refining')


def _compare(models: Sequence[TrainedModel], images: Sequence[_Image], output: Path) -> None:
    rows = []
    for trained in models:
        name, row = f'{trained.path.absolute().parent.name}/{trained.path.stem}'[-40:], []
        for image in images:
            (sample,) = trained.predict([trained.prepare(read_image(image.path))])
            if trained.detects:
                row.append(Tile(image.path, name, detection_marks(sample, trained.classes)[::-1]))
            else:
                row.append(Tile(image.path, f'{name[-24:]}: {trained.classes[sample.pred_label]}'))
        rows.append(row)
    save_sheet(rows, output)
