"""VCLoss inside pytorch-metric-learning."""

import pytest
import torch
from torch import nn

from tests.helpers import blobs
from vcfast import VCLoss

losses = pytest.importorskip("pytorch_metric_learning.losses")


def test_among_multiple_losses():
    x, labels = blobs(24, 16, classes=4)
    ours, theirs = VCLoss("closest"), losses.SupConLoss()
    both = losses.MultipleLosses([ours, theirs], weights=[2, 1])
    assert both(x, labels).item() == pytest.approx(2 * ours(x, labels) + theirs(x, labels))


def test_only_mined_samples_take_part():
    x, labels = blobs(24, 16, classes=4)
    triplets = torch.arange(12).view(3, 4).unbind()
    assert VCLoss()(x, labels, triplets) == VCLoss()(x[:12], labels[:12]) != 0
    assert VCLoss()(x, labels, (labels[:0],) * 4) == 0


def test_a_trainer_with_a_miner():
    from pytorch_metric_learning import miners, trainers

    x, labels = blobs(64, 16, classes=4, dtype=torch.float32)
    trunk, loss = nn.Linear(16, 32), VCLoss("closest")
    before = loss(trunk(x), labels)
    trainers.MetricLossOnly(
        models={"trunk": trunk},
        optimizers={"trunk_optimizer": torch.optim.Adam(trunk.parameters(), 0.02)},
        batch_size=32,
        loss_funcs={"metric_loss": loss},
        mining_funcs={"tuple_miner": miners.PairMarginMiner()},
        dataset=torch.utils.data.TensorDataset(x, labels),
        dataloader_num_workers=0,
        data_device=x.device,
    ).train(num_epochs=10)
    assert loss(trunk(x), labels) < before / 5
