"""The paper's Table 4, networks on few images: python -m bench.paper.boosting --data FOLDER

Runs the cells that the options name, and tabulates every cell on record for these epochs and
settings. Of several settings, each cell takes the best on the training images that it did not draw.
"""

import argparse
from functools import partial
from itertools import product
from pathlib import Path

import torch
from torch import Tensor, nn

import vcfast
from bench.data import fingerprint
from bench.networks import NETWORKS, Images, draw, load_images
from bench.paper.boosting_tables import METHODS, Accuracies, tables
from bench.paper.command import parse, publish
from bench.paper.deep_lda import deep_lda_loss, lda_scores
from bench.records import Record, Records

SETS = ["mnist", "cifar10"]
PER_CLASS = [10, 20, 30, 40, 50, 60]
VC_LOSSES = {
    "vc": vcfast.VCLoss("margin", solver=vcfast.SoftmaxAdam(100)),
    "exact": vcfast.VCLoss("margin"),
}


def train(run: Record, data: Path, device: torch.device) -> Record:
    """Full batches, as in the authors' code. One seed gives all methods the same start."""
    pool, test = load_images(data / "images" / f"{run['set']}.npz")
    training, validation = draw(pool, run["per_class"], run["seed"])
    torch.manual_seed(run["seed"])
    body, method = NETWORKS[run["network"]](pool.x.shape[1:]), run["method"]
    shape = body.eval()(training.x[:1]).shape[1], len(pool.y.unique())
    head = (
        nn.Sequential(nn.ReLU(), nn.Linear(*shape))
        if method == "plain"
        else vcfast.VCHead(*shape, scale=1.0)
    )
    network = nn.Sequential(body, head).to(device).train()
    x, y = training.x.to(device), training.y.to(device)

    def loss_of(features: Tensor) -> Tensor:
        if method == "deeplda":
            return deep_lda_loss(features, y)
        loss = nn.functional.cross_entropy(head(features), y)
        return loss + run["weight"] * VC_LOSSES[method](features, y) if run["weight"] else loss

    optimizer = torch.optim.Adam(network.parameters(), run["lr"], fused=True)
    torch.set_flush_denormal(True)  # Adam's moments decay into denormals, which CPUs are slow on
    for _ in range(run["epochs"]):
        optimizer.zero_grad()
        loss_of(body(x)).backward()
        optimizer.step()
    torch.set_flush_denormal(False)

    @torch.no_grad()
    def accuracy(images: Images) -> float:
        features = torch.cat([body(part.to(device)) for part in images.x.split(500)])
        scores = lda_scores(body(x), y, features) if method == "deeplda" else head(features)
        return 100 * (scores.argmax(1).cpu() == images.y).double().mean().item()

    network.eval()
    return {"validation": accuracy(validation), "test": accuracy(test)}


def settings(method: str, arguments: argparse.Namespace) -> list[Record]:
    weights = arguments.weights if method in VC_LOSSES else [0]
    return [
        {"method": method, "lr": lr, "weight": weight, "epochs": arguments.epochs}
        for lr, weight in product(arguments.rates, weights)
    ]


def best_setting(records: Records, cell: Record, choices: list[Record]) -> Accuracies:
    """Test accuracies under the choice that validates best, over the seeds that tried them all."""
    tried = [{r["seed"]: r for r in records.matching(**cell, **choice)} for choice in choices]
    seeds = sorted(set.intersection(*map(set, tried)))
    best = max(tried, key=lambda runs: sum(runs[seed]["validation"] for seed in seeds))
    return {seed: best[seed]["test"] for seed in seeds}


def on_shared_seeds(by_method: dict[str, Accuracies]) -> dict[str, Accuracies]:
    """After an interruption some methods have a seed more, which would not be like for like."""
    started = [found for found in by_method.values() if found]
    return {
        method: {seed: value for seed, value in found.items() if all(seed in f for f in started)}
        for method, found in by_method.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--networks", nargs="*", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--per-class", nargs="+", type=int, choices=PER_CLASS, default=PER_CLASS)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=500)
    # The defaults are those of the authors' demonstration.
    parser.add_argument("--rates", nargs="+", type=float, default=[5e-4], help="of learning")
    parser.add_argument("--weights", nargs="+", type=float, default=[0.1], help="of the VC loss")
    parser.add_argument("--jobs", type=int, default=1, help="processes that share the cores")
    quick = {"networks": ["fcnet3", "lenet"], "per_class": [10], "seeds": 1, "epochs": 20}
    arguments = parse(parser, {"sets": ["mnist"], **quick})

    files = {path.stem: fingerprint(path) for path in arguments.data.glob("images/*.npz")}

    def fields(name: str, network: str, per_class: int) -> Record:
        cell = {"set": name, "network": network, "per_class": per_class}
        return {**cell, "data": files.get(name), "device": arguments.device.type}

    choices = {method: settings(method, arguments) for method in METHODS}
    runs = [
        {**fields(*cell), "seed": seed, **setting}
        for cell in product(arguments.sets, arguments.networks, arguments.per_class)
        for seed, method in product(range(arguments.seeds), arguments.methods)
        for setting in choices[method]
    ]
    records = Records(arguments.out / "boosting.jsonl")
    work = partial(train, data=arguments.data, device=arguments.device)
    records.complete(runs, work, "Networks", arguments.jobs)

    ours = {
        cell: on_shared_seeds(
            {m: best_setting(records, fields(*cell), choices[m]) for m in METHODS}
        )
        for cell in product(SETS, NETWORKS, PER_CLASS)
    }
    protocol = (
        f"Epochs: {arguments.epochs}. Learning rates: {arguments.rates}. Weights: "
        f"{arguments.weights}. Of several, the best on the images that were not drawn is shown."
    )
    publish(arguments, "boosting", protocol, *tables(ours, arguments.data))


if __name__ == "__main__":
    main()
