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


def on_meta(**options):
    with torch.device("meta"):
        return VCHead(5, 3, **options)


@pytest.mark.parametrize("scale", [None, 7])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_empty_memory_gets_the_scale(scale, dtype):
    expected = VCHead(5, 3, scale=scale).to(dtype).scale
    assigned = on_meta(scale=scale)
    assigned.scale = torch.full((), torch.nan, dtype=dtype)  # as from_pretrained fills a gap
    for head in (
        assigned,
        on_meta(scale=scale).to(dtype).to_empty(device="cpu"),
        copy.deepcopy(on_meta(scale=scale)).to_empty(device="cpu").to(dtype),
        VCHead(5, 3, scale=scale, dtype=dtype).to_empty(device="cpu"),
        nn.utils.skip_init(VCHead, 5, 3, scale=scale, dtype=dtype),
    ):
        head.load_state_dict({}, strict=False)
        torch.testing.assert_close(head.scale, expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_stored_scale_replaces_the_built_one(dtype):
    head, x = VCHead(5, 3, scale=7).to(dtype), torch.randn(7, 5, dtype=dtype)
    assigned, copied = on_meta(), on_meta(dtype=dtype).to_empty(device="cpu")
    assigned.load_state_dict(head.state_dict(), assign=True)
    copied.load_state_dict(head.state_dict())
    for other in (assigned, copied):
        assert torch.equal(other(x), head(x))
        assert other.double().scale == 7
    pretrained, found = on_meta(), torch.tensor(7.0)
    found._is_hf_initialized = True
    pretrained.scale = found
    assert pretrained.scale == 7


def test_reset_parameters():
    head = VCHead(5, 3, scale=7)
    nn.init.constant_(head.linear.weight, torch.nan)
    head.scale.zero_()
    head.reset_parameters()
    assert head.scale == 7
    assert head(torch.randn(2, 5)).isfinite().all()


def test_the_scale_can_be_made_a_parameter():
    head = VCHead(5, 3)
    del head.scale
    head.scale = nn.Parameter(torch.tensor(2.0))
    head.double()(torch.randn(2, 5).double()).sum().backward()
    assert (head.scale, head.scale.grad.shape) == (2, ())


def test_a_stored_scale_of_the_wrong_shape():
    with pytest.raises(RuntimeError, match="size mismatch for scale"):
        on_meta().load_state_dict(VCHead(5, 3).state_dict() | {"scale": torch.ones(5)}, assign=True)


def test_a_bad_scale():
    with pytest.raises(ValueError, match="scale must be finite and positive"):
        VCHead(5, 3, scale=0)
