import copy
import pickle

import pytest
import torch
from torch import nn

from tests.helpers import assert_near
from vcfast import VCHead


@pytest.mark.parametrize("scale", [1.0, 7])
def test_is_rows_of_one_length_and_then_linear(scale):
    head, x = VCHead(5, 3, scale=scale), torch.randn(7, 5)
    expected = scale * nn.functional.normalize(x) @ head.linear.weight.T + head.linear.bias
    assert_near(head(x), expected, 1e-6)
    assert_near(head.half()(1000 * x.half()), expected, 1e-2)


@pytest.mark.parametrize("optimiser", [(torch.optim.SGD, 0.1), (torch.optim.Adam, 1e-3)], ids=str)
@pytest.mark.parametrize("classes", [2, 100])
def test_trains_as_fast_as_a_linear_layer(classes, optimiser):
    y = torch.arange(1000) % classes
    x, accuracies = torch.randn(classes, 64)[y] + torch.randn(1000, 64), []
    for head in (VCHead(64, classes), nn.Linear(64, classes)):
        step = optimiser[0](head.parameters(), optimiser[1])
        for _ in range(100):
            step.zero_grad()
            nn.functional.cross_entropy(head(x), y).backward()
            step.step()
        accuracies.append((head(x).argmax(1) == y).double().mean())
    assert accuracies[0] > accuracies[1] - 0.01


def test_the_scale_is_stored():
    head, x = VCHead(5, 3, scale=7), torch.randn(7, 5)
    loaded = VCHead(5, 3)
    loaded.load_state_dict(head.state_dict())
    for other in (loaded, copy.deepcopy(head), pickle.loads(pickle.dumps(head))):
        assert torch.equal(other(x), head(x))


def test_a_state_without_the_head_leaves_its_scale():
    model = nn.Sequential(nn.Linear(2, 5), VCHead(5, 3, scale=7))
    model.load_state_dict(model[:1].state_dict(), strict=False)
    assert model[1].scale == 7


def test_a_bad_scale():
    with pytest.raises(ValueError, match="scale must be finite and positive"):
        VCHead(5, 3, scale=0)
