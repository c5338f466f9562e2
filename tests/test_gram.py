import math

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import vcfast
from tests import reference
from tests.helpers import (
    assert_near,
    every_kernel,
    gamma_leaf,
    real_devices,
    round_off,
    value_and_gradients,
    with_gamma,
)
from vcfast import gaussian_gram


@given(
    kernel=st.sampled_from(reference.KERNELS),
    rows=st.integers(1, 140),
    others=st.none() | st.integers(1, 140),
    columns=st.sampled_from([1, 2, 3, 10, 17, 33, 70]),
)
def test_values_and_gradients_match_the_twin(backend, dtype, kernel, rows, others, columns):
    torch.manual_seed(rows)
    points = [
        torch.randn(n, columns, dtype=dtype, device=backend) / math.sqrt(columns)
        for n in (rows, others)
        if n
    ]
    upstream = torch.rand(rows, others or rows, dtype=dtype, device=backend)
    gamma = gamma_leaf(kernel, backend)
    wide = [p.double() for p in points]
    assert_near(kernel(*points), reference.gram(kernel, *wide), round_off(dtype))
    ours = value_and_gradients(
        lambda g, *p: (with_gamma(kernel, g)(*p) * upstream).sum(), gamma, *points
    )
    theirs = value_and_gradients(
        lambda g, *p: (reference.gram(with_gamma(kernel, g), *p) * upstream).sum(), gamma, *wide
    )
    assert_near(ours[1:], theirs[1:], 5 * round_off(dtype))


@every_kernel
def test_gradcheck(backend, kernel):
    x, z = (torch.randn(n, 3, dtype=torch.float64, device=backend).requires_grad_() for n in (5, 4))
    gamma = gamma_leaf(kernel, backend)
    assert torch.autograd.gradcheck(lambda x, z, g: with_gamma(kernel, g)(x, z), (x, z, gamma))
    assert torch.autograd.gradcheck(lambda x, g: with_gamma(kernel, g)(x), (x, gamma))
    assert torch.autograd.gradcheck(lambda z: kernel(x.detach(), z), (z,))


def test_exponential_is_accurate_down_to_underflow(backend, dtype):
    limit = -math.log(torch.finfo(dtype).tiny) - 1
    x = torch.linspace(0, limit, 4001, dtype=dtype, device=backend)[:, None]
    ours = vcfast.Laplacian(1.0)(x[:1], x)[0]
    error = (ours / torch.exp(-x[:, 0].double()) - 1).abs().max()
    assert error < 3 * torch.finfo(dtype).eps


@pytest.mark.parametrize("columns", [1, 256])
def test_neighbours_far_from_the_origin(backend, columns):
    x = torch.zeros(4, columns, device=backend)
    x[:, 0] = torch.tensor([10000, 10001, -10000, -10001])
    value, grad_x = value_and_gradients(lambda x: gaussian_gram(x, gamma=1)[0, 1], x)
    assert value.item() == pytest.approx(0.367879, abs=1e-6)
    assert grad_x[:, 0].tolist() == pytest.approx([0.735759, -0.735759, 0, 0], abs=1e-6)


@pytest.mark.parametrize("precision", ["highest", "high"])
def test_narrow_kernel_is_exact_whatever_the_matmul_precision(backend, precision):
    torch.set_float32_matmul_precision(precision)
    try:
        matrix = gaussian_gram(torch.randn(64, 128, device=backend), gamma=1e4)
        assert torch.get_float32_matmul_precision() == precision
    finally:
        torch.set_float32_matmul_precision("highest")
    assert torch.equal(matrix, torch.eye(64, device=backend))


@every_kernel
@pytest.mark.parametrize("columns", [5, 80])
def test_exactly_symmetric(backend, kernel, columns):
    matrix = kernel(torch.randn(150, columns, device=backend) / columns)
    assert torch.equal(matrix, matrix.T)


def test_distances_that_overflow_give_zero(backend):
    x = torch.tensor([[0.0], [1e30]], device=backend)
    gamma = torch.tensor(1.0, device=backend)
    results = value_and_gradients(lambda x, g: gaussian_gram(x, gamma=g).sum(), x, gamma)
    assert [result.abs().sum().item() for result in results] == [2, 0, 0]


@pytest.mark.parametrize(
    "view", [lambda x: x.T, lambda x: x[::2, 1::3], lambda x: x[:1].expand(7, -1)]
)
def test_strided_input_and_stride_zero_gradient(backend, view):
    x = torch.randn(12, 20, device=backend)
    ours = value_and_gradients(lambda x: gaussian_gram(view(x), gamma=0.1).sum(), x)
    copy = value_and_gradients(lambda x: (gaussian_gram(view(x).clone(), gamma=0.1) * 1).sum(), x)
    assert_near(ours, copy, 1e-6)


def test_inputs_as_people_hold_them():
    array = np.arange(12.0).reshape(4, 3) % 5
    frozen = array.copy()
    frozen.flags.writeable = False
    expected = reference.gram(vcfast.Gaussian(0.1), torch.tensor(array))
    for x in (
        frozen,
        array[::-1].copy()[::-1],
        array.astype(">f8"),
        array.astype(int),
        array.tolist(),
        pd.DataFrame(array),
        sparse.csr_array(array),
        torch.tensor(array).to_sparse(),
    ):
        assert_near(gaussian_gram(x, gamma=0.1), expected, 1e-14)


@pytest.mark.parametrize(
    ("x_shape", "z_shape"), [((0, 3), (4, 3)), ((4, 3), (0, 3)), ((2, 0), (3, 0))]
)
def test_empty_axes(backend, x_shape, z_shape):
    x, z = torch.randn(x_shape, device=backend), torch.randn(z_shape, device=backend)
    value, grad_x, grad_z = value_and_gradients(
        lambda x, z: gaussian_gram(x, z, gamma=1).sum(), x, z
    )
    assert value == len(x) * len(z)
    assert not grad_x.any()
    assert not grad_z.any()


def test_too_large_a_result_is_refused_with_its_size():
    with pytest.raises(MemoryError, match=r"2000000 x 2000000 .* 14901\.2 GiB"):
        gaussian_gram(torch.zeros(2_000_000, 1), gamma=1)


@pytest.mark.slow
@real_devices
@pytest.mark.parametrize("columns", [2, 32])
def test_more_entries_than_fit_32_bits(backend, columns):
    x = torch.randn(46_341, columns, device=backend)
    last = gaussian_gram(x, gamma=0.05)[-1]
    assert_near(last, reference.gram(vcfast.Gaussian(0.05), x[-1:], x)[0], 1e-5)
