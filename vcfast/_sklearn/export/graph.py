"""Builds ONNX nodes and loops. A value in a graph is known by its name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

FLOAT, DOUBLE, INT64 = TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT64
# From this version on, Split, Unsqueeze and ReduceSum take their sizes and axes as inputs.
LEAST_OPSET = 13


@dataclass(frozen=True)
class Graph:
    add_node: Callable[..., None]
    unique_name: Callable[[str], str]
    opset: int
    is_single: bool = False
    """Whether the input and the model are float32, so that no more digits are expected."""

    def __call__(self, op: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a node, and returns its output. Inputs that are not names become constants."""
        return self.several(op, 1, *inputs, **attributes)[0]

    def several(self, op: str, n_outputs: int, *inputs: Any, **attributes: Any) -> list[str]:
        """Adds a node, and returns its several outputs."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        outputs = [self.unique_name(f"vcfast_{op}") for _ in range(n_outputs)]
        self.add_node(op, names, outputs, name=outputs[0], **attributes)
        return outputs

    def constant(self, value: Any) -> str:
        return self("Constant", value=numpy_helper.from_array(np.asarray(value)))

    def cast(self, x: str, dtype: Any) -> str:
        return self("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def sum(self, x: str, axis: int, keepdims: bool = False) -> str:
        return self("ReduceSum", x, [axis], keepdims=int(keepdims))

    def log_sum_exp(self, x: str, axis: int) -> str:
        if self.opset < 18:
            return self("ReduceLogSumExp", x, axes=[axis], keepdims=0)
        return self("ReduceLogSumExp", x, [axis], keepdims=0)

    def scan(
        self,
        x: str,
        body: Callable[["Graph", str], Sequence[str]],
        rank: int = 1,
        dtype: Any = np.float64,
    ) -> list[str]:
        """Applies `body` to each x[i], and stacks the results. All have the given rank and type."""
        nodes: list[NodeProto] = []
        inner = replace(self, add_node=lambda *a, **kw: nodes.append(helper.make_node(*a, **kw)))
        item, shape = self.unique_name("vcfast_item"), [None] * rank
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        inputs = [helper.make_tensor_value_info(item, kind, shape)]
        outputs = [helper.make_tensor_value_info(name, kind, shape) for name in body(inner, item)]
        loop = helper.make_graph(nodes, item, inputs, outputs)
        return self.several("Scan", len(outputs), x, body=loop, num_scan_inputs=1)

    def in_blocks(
        self,
        x: str,
        most_rows: int,
        body: Callable[["Graph", str], Sequence[str]],
    ) -> list[str]:
        """Applies `body` to blocks of rows, so that its memory does not grow with the batch.

        x is padded with rows of zeros to blocks of one size. An empty x gets one block, since Scan
        needs at least one.
        """
        rows, columns = self.several("Split", 2, self("Shape", x), [1, 1])
        last = self("Sub", self("Max", rows, [1]), [1])
        blocks = self("Add", self("Div", last, [most_rows]), [1])
        size = self("Add", self("Div", last, blocks), [1])
        padding = self("Sub", self("Mul", blocks, size), rows)
        padded = self("Pad", x, self("Concat", [0, 0], padding, [0], axis=0))
        stacked = self("Reshape", padded, self("Concat", blocks, size, columns, axis=0))
        results = self.scan(stacked, body, 2)
        return [self("Slice", self("Flatten", result, axis=2), [0], rows) for result in results]
