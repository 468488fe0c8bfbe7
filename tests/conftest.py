import os
import shutil
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch

if not torch.cuda.is_available():  # Triton reads this when it is first imported.
    os.environ['TRITON_INTERPRET'] = '1'

from hypothesis import settings
from mmengine.logging import MessageHub
from mmengine.registry import DefaultScope

import mmssm_da.registry  # noqa: F401

settings.register_profile('seeded', derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile('seeded')


@pytest.fixture(scope='session', autouse=True)
def _isolated(tmp_path_factory):
    """Keep out of the user's cache, and share the cores when tests run side by side."""
    os.environ['MMSSM_DA_CACHE'] = str(tmp_path_factory.mktemp('cache'))
    if 'PYTEST_XDIST_WORKER' in os.environ:
        os.environ['OMP_NUM_THREADS'] = '1'
        torch.set_num_threads(1)


@pytest.fixture(scope='session')
def checkpoints(tmp_path_factory):
    """Briefly trained models whose data is gone. The detector has one class, and blocks that are not the identity."""
    from helpers import classification_config, detection_config, last_checkpoint, make_coco, train, with_teacher

    folder, one = tmp_path_factory.mktemp('trained'), dict(classes=['voiture à $2'])
    detection = with_teacher(detection_config(folder / 'boxes', make_coco(folder / 'boxes/day', **one)))
    detection.merge_from_dict(dict(model=one, train_dataloader=dict(dataset=one), test_dataloader=dict(dataset=one)))
    detection.model.update(ia_ssm=dict(type='IASSM', stages=['stage3']), oa_ssm=dict(type='OASSM', levels=[0]))
    detection.optim_wrapper.optimizer.lr, detection.param_scheduler = 1e-2, None
    detection.train_cfg.max_epochs = 10
    classification = classification_config(folder / 'classes', model=dict(backbone=dict(hss=dict(alpha=0.97))))
    with patch('mmssm_da.models.layers.text.run_clip', lambda texts: torch.randn(len(texts), 512)):
        train(detection)
    train(classification)
    for data in ('boxes/day', 'boxes/night', 'classes/tree'):
        shutil.rmtree(folder / data)
    return SimpleNamespace(detector=last_checkpoint(detection), classifier=last_checkpoint(classification))


@pytest.fixture(autouse=True)
def _fresh_state():
    torch.manual_seed(0)
    MessageHub.get_current_instance().update_info('iter', 0)
    with DefaultScope.overwrite_default_scope('mmdet'):
        yield
