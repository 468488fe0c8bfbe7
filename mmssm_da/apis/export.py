"""``mmssm-da export``: a checkpoint as an ONNX file, checked against PyTorch before it is written."""

import copy
import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from onnxscript import ir, optimizer
from torch import Tensor

from mmssm_da.datasets.cache import write_atomically
from mmssm_da.datasets.pipelines import nominal_size
from mmssm_da.deployment.fast import fold
from mmssm_da.deployment.graphs import ClassifierGraph, DetectorGraph, with_nms
from mmssm_da.deployment.trained import TrainedModel
from mmssm_da.models.loading import naming
from mmssm_da.ops.onnx import OPSET, exportable_scan

TOLERANCE = 2e-3  # on the relative L2 error of each output
_STRIDE = 32


def export(checkpoint: str | Path, output: str | Path, score_threshold: float = 0.3) -> str:
    """Write the file and return a summary. The batch is dynamic, and for a detector the height and width too."""
    output = Path(output)
    if output.suffix != '.onnx':
        raise ValueError(f'{output} should end in .onnx.')
    if not 0 <= score_threshold <= 1:
        raise ValueError(f'The score threshold must be from 0 to 1, not {score_threshold}.')
    trained = TrainedModel(checkpoint, 'cpu')
    with naming(checkpoint):
        graph = (DetectorGraph if trained.detects else ClassifierGraph)(trained.model).eval()
        model = _trace(graph, trained)
        if trained.detects:
            model = with_nms(model, trained.model.bbox_head.test_cfg, score_threshold)
        metadata = {'format_version': 1, 'classes': trained.classes, 'preprocessing': _preprocessing(trained)}
        onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
        content = model.SerializeToString()
        error = _compare(onnxruntime.InferenceSession(content, providers=['CPUExecutionProvider']), graph, trained)
    write_atomically(output, content)
    return (
        f'Wrote {output}: {len(content) / 1e6:.1f} MB and {len(model.graph.node)} nodes. '
        f'ONNX Runtime is within {error:.1e} of PyTorch.'
    )


def _trace(graph: Any, trained: TrainedModel) -> onnx.ModelProto:
    folded = copy.deepcopy(graph).requires_grad_(False)
    fold(folded)
    axes: dict[int, Any] = {0: 'batch'}
    if trained.detects:
        # Sizes that are multiples of the stride stay simple through every halving.
        example = torch.zeros(2, 3, 5 * _STRIDE, 7 * _STRIDE)
        axes |= {2: _STRIDE * torch.export.Dim('rows', min=2), 3: _STRIDE * torch.export.Dim('columns', min=2)}
    else:
        example = _random_batch(trained, 2, *nominal_size(trained.steps))['inputs']
    with torch.no_grad():
        folded(example)  # An unsupported head says so here, and not from deep inside the tracer.
    for noisy in ('torch.onnx', 'onnxscript'):
        logging.getLogger(noisy).setLevel(logging.ERROR)
    with exportable_scan() as translations, warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter('ignore')
        try:
            program = torch.onnx.export(
                folded,
                (example,),
                input_names=['images'],
                output_names=graph.outputs,
                opset_version=OPSET,
                dynamo=True,
                dynamic_shapes=(axes,),
                custom_translation_table=translations,
                optimize=False,  # Its rewrites take a quarter of the time, and a runtime makes its own.
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise ValueError(f'torch cannot export this model: {error.__cause__ or error}') from error
    traced = program.model  # type: ignore[union-attr]
    optimizer.fold_constants(traced, input_size_limit=1 << 26, output_size_limit=1 << 26, onnx_shape_inference=True)
    optimizer.remove_unused_nodes(traced)
    ClearMetadataAndDocStringPass()(traced)  # They hold stack traces, with this machine's paths.
    return ir.to_proto(traced)


def _preprocessing(trained: TrainedModel) -> dict[str, Any]:
    """What to do to an image: the ``steps``, the channel order, ``(x - mean) / std``, and padding, in that order."""
    preprocessor = trained.model.data_preprocessor
    to_rgb = getattr(preprocessor, 'to_rgb', False) or getattr(preprocessor, '_channel_conversion', False)
    mean, std = (
        getattr(preprocessor, name, torch.tensor(default)).flatten().expand(3).tolist()
        for name, default in (('mean', 0.0), ('std', 1.0))
    )
    return {
        'steps': [step for step in trained.steps if 'Pack' not in step['type']],
        'channels': 'RGB' if to_rgb else 'BGR',
        'mean': mean,
        'std': std,
        'pad_to_multiple_of': max(preprocessor.pad_size_divisor, _STRIDE if trained.detects else 1),
        'pad_value': preprocessor.pad_value,
    }


def _random_batch(trained: TrainedModel, count: int, width: int, height: int) -> dict[str, Any]:
    """Coarse blobs, to which a trained model responds more than to noise."""
    coarse = np.random.RandomState(count).randint(0, 256, (count, 6, 6, 3), np.uint8)
    rows, columns = np.arange(height) * 6 // height, np.arange(width) * 6 // width
    return trained.inputs([trained.prepare(image[rows][:, columns]) for image in coarse])


@torch.no_grad()
def _compare(session: onnxruntime.InferenceSession, graph: Any, trained: TrainedModel) -> float:
    """Return the largest error on other batches and sizes than the traced one, or raise if it is too large."""
    width, height = nominal_size(trained.steps)
    errors = []
    for count, size in ((1, (width, height)), (3, (width, max(height // 3, 1)))):
        images = _random_batch(trained, count, *size)['inputs']
        if trained.detects:
            images = torch.nn.functional.pad(images, (0, -images.shape[3] % _STRIDE, 0, -images.shape[2] % _STRIDE))
        expected = graph(images)
        outputs = map(torch.from_numpy, session.run(graph.outputs, {'images': images.numpy()}))
        errors += [_relative_error(*pair) for pair in zip(outputs, expected, strict=True)]
    if not all(error <= TOLERANCE for error in errors):
        raise ValueError(f'ONNX Runtime differs from PyTorch by {np.max(errors):.1e}, so nothing was written.')
    if trained.detects:
        _expect_same_decoding(trained, images[:1], *(each[0] for each in expected))
    return max(errors)


def _expect_same_decoding(trained: TrainedModel, image: Tensor, boxes: Tensor, scores: Tensor) -> None:
    """The graph decodes boxes itself, so the model's own best detections must be among them."""
    from mmdet.structures import DetDataSample

    shapes = dict.fromkeys(('img_shape', 'ori_shape', 'pad_shape', 'batch_input_shape'), tuple(image.shape[2:]))
    trained.set_score_threshold(0.0)
    sample = DetDataSample(metainfo=shapes | {'scale_factor': (1.0, 1.0)})
    found = trained.model.predict(image, [sample])[0].pred_instances[:10]
    clipped = boxes.clamp(min=0).minimum(torch.tensor([image.shape[3], image.shape[2]] * 2))
    same_box = (found.bboxes[:, None] - clipped).abs().amax(2) < 0.5
    same_score = torch.isclose(found.scores[:, None], scores[:, found.labels].T, rtol=0.01)
    if not (same_box & same_score).any(1).all():
        raise ValueError(f'{type(trained.model.bbox_head).__name__} decodes boxes in a way that cannot be exported.')


def _relative_error(actual: Tensor, expected: Tensor) -> float:
    return ((actual - expected).norm() / expected.norm()).item() if actual.shape == expected.shape else np.inf
