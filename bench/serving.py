"""One row's latency, and probabilities of 77 classes: python -m bench.serving --data FOLDER

It needs pandas.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from sklearn.decomposition import TruncatedSVD
from sklearn.metrics import log_loss
from sklearn.preprocessing import normalize
from sklearn.svm import SVC

from bench import measure
from bench.classifier import text
from bench.data import Split, split_table
from bench.measure import format_ratio, format_seconds
from vcfast import KernelSelector

CPU = torch.device("cpu")
ROWS, DENSE_COLUMNS = 4000, 384


def splits(data: Path) -> Iterator[tuple[str, Split]]:
    for name in ("tabular/pima", "tabular/spambase", "tabular/adult", "tabular/optdigits"):
        yield Path(name).name, split_table(data / f"{name}.npz", 0, ROWS)
    words = next(text(data)).split
    yield "Banking77, TF-IDF", words
    reduce = TruncatedSVD(DENSE_COLUMNS, random_state=0).fit(words.x).transform
    dense = (normalize(reduce(x)) for x in (words.x, words.x_test))
    yield "Banking77, dense", Split(*dense, words.y, words.y_test)


def compare(name: str, split: Split) -> list[str]:
    """The peer gets the gamma and the C that the selector chose."""
    ours = KernelSelector("rbf", probability=True).fit(split.x, split.y)
    peer = SVC(gamma=ours.best_params_["kernel"].gamma, C=ours.best_params_["C"])
    models = {"ours": ours, "peer": peer.fit(split.x, split.y)}
    works = {key: partial(model.predict, split.x_test[:1]) for key, model in models.items()}
    for work in works.values():
        work()
    ours_seconds, peer_seconds = (q[1] for q in measure.quantiles(works, CPU, 1.0).values())
    probabilities = ours.predict_proba(split.x_test)
    return [
        "{}, {:,} × {:,}".format(name, *split.x.shape),
        str(len(ours.classes_)),
        f"{format_seconds(ours_seconds)} / {format_seconds(peer_seconds)}",
        format_ratio(peer_seconds / ours_seconds),
        f"{ours.score(split.x_test, split.y_test):.1%}",
        f"{log_loss(split.y_test, probabilities):.3f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    rows = [compare(*named) for named in splits(parser.parse_args().data)]
    header = ["Data", "Classes", "One row, ours / `SVC`'s", "Speed-up"]
    header += ["Accuracy", "Log loss"]
    print(measure.markdown_table(header, rows))


if __name__ == "__main__":
    main()
