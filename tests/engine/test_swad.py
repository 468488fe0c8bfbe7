"""Dense weight averaging."""

import json
from pathlib import Path

import pytest
import torch
from helpers import At, classification_config, evaluate, interrupt, make_runner, same_weights, train, train_until

from mmssm_da.engine import swad


@pytest.mark.parametrize(
    ('losses', 'first', 'last'),
    [
        ([5, 4, 1, 1.1, 1.2, 1.3], 3, 6),
        ([5, 1, 1, 1, 2, 2, 2, 2, 2, 1, 2], 2, 10),  # A bump of five is part of the valley.
        ([5, 1, 1, 1, 2, 2, 2, 2, 2, 2, 1], 2, 4),  # Six end it.
        ([5, 4, 3, 2, 1], 5, 5),
    ],
)
def test_the_valley(losses, first, last):
    valley = swad.LossValley(3, 6, 0.3)
    for step, loss in enumerate(losses, 1):
        if not valley.state['ended']:
            valley.add({'weights': {'w': torch.tensor(float(step))}, 'steps': 1, 'end': step, 'loss': loss})
    result = valley.result()
    assert (result['end'], result['steps']) == (last, last - first + 1)
    assert result['weights']['w'].item() == pytest.approx((first + last) / 2)


def test_it_saves_the_mean_of_every_step_resumes_exactly_and_leaves_the_run_alone(tmp_path, monkeypatch):
    config = classification_config(tmp_path, train_cfg=dict(max_epochs=3))
    plain = train(config)
    config.custom_hooks.append(dict(type='SWADHook', interval=3, start_patience=2))
    measure = swad._validation_loss
    monkeypatch.setattr(swad, '_validation_loss', lambda runner: 0 * measure(runner) + (1 if runner.iter > 2 else 2))
    runner, history = make_runner(config), []
    for step in range(4, 12):
        runner.register_hook(At(step, lambda runner: history.append(runner.model.head.fc.weight.detach().clone())))
    assert same_weights(runner.train().state_dict(), plain)
    file = Path(config.work_dir, 'swad.pth')
    average = torch.load(file)['state_dict']
    assert torch.allclose(
        average['head.fc.weight'], torch.stack([*history, plain['head.fc.weight']]).mean(0), atol=1e-7
    )
    evaluate(config, str(file))
    assert json.loads(file.with_name('results.json').read_text())['selection'] == 'SWAD on source validation loss'

    config.work_dir = str(tmp_path / 'broken')
    train_until(config, 9, interrupt, KeyboardInterrupt)
    config.resume = True
    train(config)
    assert same_weights(torch.load(Path(config.work_dir, 'swad.pth'))['state_dict'], average)


def test_a_validation_that_was_cut_off_is_made_up(tmp_path):
    config = classification_config(tmp_path, train_cfg=dict(max_epochs=1))
    runner = make_runner(config)
    runner.val_loop.run = lambda: interrupt(runner)
    with pytest.raises(KeyboardInterrupt):
        runner.train()
    assert not list(Path(config.work_dir).glob('best_*'))
    config.resume = True
    train(config)
    assert [path.name for path in Path(config.work_dir).glob('best_*')] == ['best_accuracy_epoch_1.pth']
