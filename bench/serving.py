"""Predictions beside SVC's: python -m bench.serving --data FOLDER

It needs pandas, skl2onnx and onnxruntime.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from skl2onnx import to_onnx
from sklearn.decomposition import TruncatedSVD
from sklearn.preprocessing import normalize
from sklearn.svm import SVC

import vcfast.onnx  # noqa: F401
from bench import measure
from bench.classifier import text
from bench.data import Split, split_table
from bench.measure import format_ratio, format_seconds
from vcfast import KernelSelector

CPU = torch.device("cpu")
ROWS, BATCH_ROWS, DENSE_COLUMNS = 4000, 500, 384


def splits(data: Path) -> Iterator[tuple[str, Split]]:
    for name in ("tabular/pima", "tabular/spambase", "tabular/adult", "tabular/optdigits"):
        yield Path(name).name, split_table(data / f"{name}.npz", 0, ROWS)
    words = next(text(data)).split
    yield "Banking77, TF-IDF", words
    reduce = TruncatedSVD(DENSE_COLUMNS, random_state=0).fit(words.x).transform
    dense = (normalize(reduce(x)) for x in (words.x, words.x_test))
    yield "Banking77, dense", Split(*dense, words.y, words.y_test)


def _speed_up(ours: measure.Work, peer: measure.Work) -> str:
    works = {"ours": ours, "peer": peer}
    for work in works.values():
        work()
    seconds, peer_seconds = (q[1] for q in measure.quantiles(works, CPU, 0.5).values())
    return f"{format_ratio(peer_seconds / seconds)} ({format_seconds(seconds)})"


def _served(model: Any, x: np.ndarray) -> measure.Work:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # they share the cores
    session = onnxruntime.InferenceSession(to_onnx(model, x[:1]).SerializeToString(), options)
    return partial(session.run, None, {"X": x})


def compare(name: str, split: Split) -> list[str]:
    """The peer gets the gamma and the C that the selector chose."""
    ours = KernelSelector("rbf").fit(split.x, split.y)
    peer = SVC(gamma=ours.best_params_["kernel"].gamma, C=ours.best_params_["C"])
    models, batch = (ours, peer.fit(split.x, split.y)), split.x_test[:BATCH_ROWS]
    is_dense = isinstance(batch, np.ndarray)
    return [
        "{}, {:,} × {:,}".format(name, *split.x.shape),
        str(len(ours.classes_)),
        *(_speed_up(*(partial(m.predict, x) for m in models)) for x in (batch[:1], batch)),
        _speed_up(*(_served(model, batch) for model in models)) if is_dense else "",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    rows = [compare(*named) for named in splits(parser.parse_args().data)]
    header = ["Data", "Classes", "One row", "A batch", "A batch in onnxruntime"]
    print(measure.markdown_table(header, rows))


if __name__ == "__main__":
    main()
