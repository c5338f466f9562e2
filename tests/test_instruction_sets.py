"""Holds the other instruction sets to the results of this machine's best."""

import pytest
import torch

import vcfast
from tests import test_gram
from tests.helpers import assert_near, blobs, every_kernel, value_and_gradients
from vcfast._core import native
from vcfast._core.matrix import Block

every_set = pytest.mark.parametrize("name", [name for name in native._C.backends if name != "cuda"])


def everything(x, labels, kernel):
    def total(x):
        options = {"kernel": kernel, "ridge": 0.1}
        exact = {**options, "solver": vcfast.Exact(1e-8)}
        return (
            kernel(x).mean()
            + kernel(x[:, :5], x[:21, :5]).mean()
            + vcfast.radius_objective(x, x[:, 0], **options)
            + vcfast.simplex_quadratic(x, labels % 2, x[:, 0], **options)
            + vcfast.radius_margin(x, labels % 2, **exact).ratio.log()
            + vcfast.enclosing_ball(
                x @ x.T, kernel=vcfast.Precomputed(), solver=exact["solver"]
            ).radius_sq
            + vcfast.hull_distance(x, labels % 2, solver=vcfast.SoftmaxAdam(5)).distance_sq
            + vcfast.vc_loss(x, labels, **exact)
            + vcfast.vc_loss(x, torch.arange(len(x)) // 3, **exact)
        )

    selector = vcfast.KernelSelector([kernel], [1], solver=vcfast.Exact(1e-8)).fit(x, labels)
    scores = torch.tensor(selector.decision_function(x))
    return *value_and_gradients(total, x), scores, torch.tensor(selector.best_score_)


@every_set
def test_exponential(monkeypatch, name, dtype):
    monkeypatch.setattr(native, "_INSTRUCTION_SET", name)
    test_gram.test_exponential_is_accurate_down_to_underflow("cpu", dtype)


@every_kernel
@every_set
def test_agrees_with_the_best_in_float64(monkeypatch, name, dtype, kernel):
    x, labels = blobs(141, 37, classes=5, shift=0.3)
    expected = everything(x / 4, labels, kernel)
    monkeypatch.setattr(native, "_INSTRUCTION_SET", name)
    assert vcfast.build_info()["instruction_set"] == name
    assert_near(everything((x / 4).to(dtype), labels, kernel), expected, 1e-4)


@every_set
def test_rows_times_a_vector(monkeypatch, name, dtype):
    monkeypatch.setattr(native, "_INSTRUCTION_SET", name)
    x, weights = torch.randn(19, 37, dtype=dtype), torch.randn(37).double()
    torch.testing.assert_close(Block(x).times(weights), x.double() @ weights)
