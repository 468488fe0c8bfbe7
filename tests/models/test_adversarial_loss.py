import pytest
import torch

from mmssm_da.models.losses import DomainAdversarialLoss

IS_TARGET = torch.tensor([True, False, False, True])


def setup():
    features = torch.randn(4, 8, 3, 5) + IS_TARGET[:, None, None, None]
    return DomainAdversarialLoss([8], 0.5), features.requires_grad_(), torch.rand(4, 3, 5) > 0.3


def test_is_the_masked_squared_error():
    adversary, features, mask = setup()
    guesses = adversary.discriminators[0](features.permute(0, 2, 3, 1))[..., 0]
    errors = torch.stack([(guesses[i][mask[i]] - float(IS_TARGET[i])).square().mean() for i in range(4)])
    expected = 0.5 * (errors[IS_TARGET].mean() + errors[~IS_TARGET].mean())
    assert adversary([features], IS_TARGET, [mask])[0].item() == pytest.approx(expected.item())


def test_discriminators_descend_while_features_ascend():
    adversary, features, mask = setup()
    loss, _ = adversary([features], IS_TARGET, [mask])
    loss.backward()
    assert not features.grad.permute(0, 2, 3, 1)[~mask].any()
    assert adversary([features - features.grad], IS_TARGET, [mask])[0] > loss
    torch.optim.SGD(adversary.parameters(), 0.01).step()
    assert adversary([features], IS_TARGET, [mask])[0] < loss


def test_accuracy_follows_learning():
    adversary, features, mask = setup()
    optimizer = torch.optim.Adam(adversary.parameters(), 0.03)
    for _ in range(100):
        optimizer.zero_grad()
        adversary([features], IS_TARGET, [mask])[0].backward()
        optimizer.step()
    assert adversary([features], IS_TARGET, [mask])[1] > 0.9
    assert adversary([features], ~IS_TARGET, [mask])[1] < 0.1


def test_an_empty_mask_gives_zero_with_a_gradient_for_every_parameter():
    adversary, features, mask = setup()
    loss, accuracy = adversary([features], IS_TARGET, [mask & False])
    loss.backward()
    assert (loss, accuracy) == (0, 0.5)
    assert all(parameter.grad is not None and not parameter.grad.any() for parameter in adversary.parameters())
