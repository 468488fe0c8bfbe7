"""``plot`` and ``profile``."""

import csv

import numpy as np
import pytest
import torch
from helpers import CONFIGS, make_tree, save_image
from PIL import Image

from mmssm_da.apis import plot as plotting
from mmssm_da.apis.profile import profile
from mmssm_da.cli import main

pytestmark = pytest.mark.xdist_group('trained')


@pytest.fixture
def domains(tmp_path):
    make_tree(tmp_path, ('day', '_$\\night$'), count=2)
    return [str(tmp_path / 'day'), str(tmp_path / '_$\\night$')]


@pytest.mark.parametrize('task', ['detector', 'classifier'])
@pytest.mark.parametrize('kind', ['tsne', 'features', 'similarity', 'gradcam', 'refine', 'compare'])
def test_every_figure(checkpoints, domains, tmp_path, task, kind, capsys):
    file = getattr(checkpoints, task)
    options = ['--against', file] * (kind == 'compare') + [
        '--score-threshold',
        '0.01',
        '--count',
        '3' if kind == 'tsne' else '1',
    ]
    status = main(['plot', kind, file, *domains, '-o', str(tmp_path / 'figure.png'), *options])
    if (kind, task) == ('refine', 'detector'):
        assert (status, capsys.readouterr().err) == (
            1,
            'mmssm-da: refine needs a classifier, and at least two images.\n',
        )
    else:
        assert status == 0
        assert np.asarray(Image.open(tmp_path / 'figure.png').convert('L')).std() > 5


def test_similarity_peaks_at_the_chosen_point(checkpoints, tmp_path, monkeypatch):
    rows = []
    monkeypatch.setattr(plotting, 'save_panels', lambda panels, *_: rows.extend(panels))
    file = save_image(tmp_path / 'x.png', (192, 128))
    plotting.plot('similarity', checkpoints.detector, [file], tmp_path / 'figure.png', point=(170, 40))
    assert [panel.title for panel in rows[1][1:]] == ['IA-SSM stage3, after', 'OA-SSM level 0, after']
    assert np.unravel_index(rows[1][2].heat.argmax(), (8, 12)) == (2, 10)
    assert not np.allclose(rows[0][2].heat, rows[1][2].heat)
    with pytest.raises(ValueError, match='outside an image of 192 x 128'):
        plotting.plot('similarity', checkpoints.detector, [file], tmp_path / 'figure.png', point=(40, 170))


def test_pfs_moves_a_quarter_of_the_patches_and_loses_none(checkpoints, domains, tmp_path, monkeypatch):
    rows = []
    monkeypatch.setattr(plotting, 'save_panels', lambda panels, *_: rows.extend(panels))
    plotting.plot('refine', checkpoints.classifier, domains, tmp_path / 'figure.png', count=1)
    original, _, shuffled, swapped = (row[0].image for row in rows)
    assert 0.2 < (original != shuffled).any(2).mean() <= 0.25
    assert np.array_equal(np.sort(original, None), np.sort(shuffled, None))
    assert (original != swapped).any(2).mean() == pytest.approx(0.25, abs=0.01)


def test_profile_counts_the_scan_and_no_discriminator():
    configs = [CONFIGS / 'damamba/demo.py', CONFIGS / 'damamba/baselines/demo_source_only.py']
    ours, plain = csv.DictReader(profile(configs, size=(640, 630), form='csv').splitlines())
    assert ours['Input'] == '1 × 640 × 640'
    # Two blocks at each of three levels, whose scans are as wide as their maps.
    scans = 2 * sum(channels * (640 // stride) ** 2 for channels, stride in ((32, 8), (64, 16), (128, 32))) * 145
    assert float(ours['Of them in scans']) == pytest.approx(scans / 1e9, abs=0.005)
    assert float(plain['Of them in scans']) == 0
    assert 0.1 < float(ours['Parameters, M']) - float(plain['Parameters, M']) < 0.4
    assert float(ours['Peak memory, MB']) > torch.empty(3, 640, 640).nbytes / 1e6 + 4 * float(ours['Parameters, M'])
