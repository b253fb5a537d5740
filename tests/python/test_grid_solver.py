"""kiln.grid's faces, boundaries and solver, against dense algebra in fp64."""

import numpy as np
import pytest

import kiln
import torch
from kiln.grid import Boundary, Box, Field, Loop, Wall, solve

DOMAIN = Box((0, 0), (6, 4))
BOXES = [Box((0, 0), (2, 4)), Box((3, 0), (6, 1)), Box((3, 2), (6, 4))]


def field_of(array, ghosts=0, nodal=(), **options):
    """In several boxes, by way of one."""
    whole, field = (
        Field(DOMAIN, boxes, ghosts=layers, nodal=nodal, dtype=array.dtype, device=array.device, **options)
        for boxes, layers in ((None, 0), (BOXES, ghosts))
    )
    whole[0].array[...] = array
    field.copy_from(whole)
    return field


def array_of(field):
    whole = Field(DOMAIN, dtype=field.data.dtype, device=field.data.device)
    whole.copy_from(field)
    return whole[0].array[0, 0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("as_fields", [False, True])
def test_the_solution_is_that_of_the_five_point_equations(device, dtype, as_fields):
    shapes = (5, 7), (5, 7), (5, 8), (6, 7)
    f, alpha, beta_i, beta_j = (0.5 + torch.rand(shape, dtype=dtype) for shape in shapes)
    beta_j[-1] = beta_j[0]
    a, b, h_i, h_j, held, slope = 0.3, 2.0, 0.2, 0.5, 1.5, -0.7

    def left_side(u):
        u = torch.cat([u[-1:], u, u[:1]])
        u = torch.cat([2 * held - u[:, :1], u, u[:, -1:] + h_i * slope], 1)
        along_i, along_j = beta_i * u[1:-1].diff(dim=1), beta_j * u[:, 1:-1].diff(dim=0)
        return a * alpha.double() * u[1:-1, 1:-1] - b * (
            along_i.diff(dim=1) / h_i**2 + along_j.diff(dim=0) / h_j**2
        )

    zero = torch.zeros(5, 7, dtype=torch.float64)
    matrix = torch.autograd.functional.jacobian(left_side, zero).reshape(35, 35)
    expected = torch.linalg.solve(matrix, (f - left_side(zero)).flatten()).reshape(5, 7)

    def given(array, *nodal):
        array = array.to(device, dtype)
        return field_of(array, nodal=nodal, periodic=(False, True)) if as_fields else array.T.contiguous().T

    u = given(zero)
    found = solve(
        u,
        given(f),
        spacing=(h_i, h_j),
        a=a,
        b=b,
        alpha=given(alpha),
        beta=(given(beta_i, True), given(beta_j, False, True)),
        boundary=Boundary((Wall("dirichlet", held), Wall("neumann", slope)), "periodic"),
    )
    epsilon = torch.finfo(dtype).eps
    torch.testing.assert_close(
        (array_of(u) if as_fields else u).cpu().double(), expected, rtol=0, atol=50 * epsilon
    )
    assert found.first_residual == pytest.approx((f - left_side(zero)).abs().max().item(), rel=1e-6)
    assert 2 < found.iterations < 25 and found.residual < 50 * epsilon * found.first_residual


def test_numpy_arrays_are_solved_and_a_singular_problem_loses_its_mean():
    wave = np.cos(2 * np.pi * (np.arange(12) + 0.5) / 12) * np.ones((3, 5, 1))
    u = np.ones_like(wave)
    found = solve(
        u, wave + 4, spacing=1, boundary=Boundary("periodic", "neumann", "reflect_even"), tolerance=1e-12
    )
    assert found.removed_mean == pytest.approx(4)
    np.testing.assert_allclose(u, wave / (2 - 2 * np.cos(2 * np.pi / 12)), atol=1e-9)


@pytest.mark.parametrize("tolerance", [0.5, 2])
def test_a_singular_solution_has_no_mean_however_early_it_stops(device, tolerance):
    f = torch.rand(9, 14, dtype=torch.float64, device=device) ** 4
    u = torch.full_like(f, 5)
    found = solve(u, f, spacing=1, boundary=Boundary("neumann", "periodic"), tolerance=tolerance)
    assert found.iterations == (tolerance < 1) and abs(u.mean()) < 1e-14


def test_u_may_be_its_own_right_hand_side_and_hold_the_walls_values(device):
    old = torch.rand(5, 7, dtype=torch.float64, device=device)
    u, apart, f, walls = (field_of(old, ghosts=1) for _ in range(4))
    for field in (u, walls):
        field.fill(Boundary("extrapolate_linear", Wall("dirichlet", 2)))
    solve(apart, f, spacing=0.5, a=1, wall_values=walls)
    solve(u, u, spacing=0.5, a=1, wall_values=u)
    assert torch.equal(array_of(u), array_of(apart)) and not torch.equal(array_of(u), old)


def test_fp32_goes_on_while_its_steps_shrink_unevenly():
    """Conjugate gradients take such steps where beta is random over four decades."""
    rng = np.random.default_rng(0)
    beta = [1e4 ** rng.random(shape) for shape in ((32, 33), (33, 32))]
    solutions = [np.zeros((32, 32), dtype) for dtype in (np.float32, np.float64)]
    for u in solutions:
        solve(u, np.ones_like(u), spacing=1, beta=[faces.astype(u.dtype) for faces in beta])
    np.testing.assert_allclose(*solutions, atol=2e-5 * solutions[1].max(), rtol=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("sealed_face", [0, 9])
def test_a_source_with_no_way_out_is_an_error(dtype, sealed_face):
    u, f = np.zeros((24, 24), dtype), np.ones((24, 24), dtype)
    beta = np.ones((24, 25), dtype), np.ones((25, 24), dtype)
    beta[0][:, sealed_face] = 0
    with pytest.raises(kiln.FailedError, match="did not converge"):
        solve(u, f, spacing=1, beta=beta, boundary=Boundary(("dirichlet", "neumann"), "neumann"))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_with_no_source_a_guess_falls_to_zero(dtype):
    u = np.random.default_rng(0).normal(size=(24, 24)).astype(dtype)
    assert solve(u, np.zeros_like(u), spacing=1).iterations < 20
    assert np.abs(u).max() < 20 * np.finfo(dtype).eps


def test_wrong_problems_are_refused():
    u, f = np.zeros((9, 9)), np.ones((9, 9))
    with pytest.raises(kiln.FailedError, match="did not converge: after 1 iterations"):
        solve(u, f, spacing=1, tolerance=1e-9, max_iterations=1)
    assert not u.any()
    with pytest.raises(kiln.InvalidError, match="beta must be a sequence"):
        solve(u, f, spacing=1, beta=f)
    with pytest.raises(kiln.InvalidError, match="beta_i has 9 elements along i, but needs 10"):
        solve(u, f, spacing=1, beta=(f, f))
    with pytest.raises(kiln.InvalidError, match="spacing along j"):
        solve(u, f, spacing=[1])
    with pytest.raises(kiln.InvalidError, match="but is 'Dirichlet'"):
        solve(u, f, spacing=1, boundary=Boundary("Dirichlet"))
    with pytest.raises(kiln.InvalidError, match="two sides"):
        solve(u, f, spacing=1, boundary=Boundary(["neumann"]))
    with pytest.raises(kiln.InvalidError, match="source must be a Field"):
        Field(DOMAIN, device="cpu").copy_from(f)
    with pytest.raises(kiln.InvalidError, match="expected a Boundary, but got 'dirichlet'"):
        Field(DOMAIN, device="cpu").fill("dirichlet")
    for value in ("1", f[0]):
        with pytest.raises(kiln.InvalidError, match="must be one number"):
            Wall("dirichlet", value)


def test_one_value_serves_every_axis():
    x = torch.arange(9.0) / 4
    solutions = [np.zeros((9, 9)) for _ in range(2)]
    for u, spacing in zip(solutions, (x[1] - x[0], (0.25, 0.25))):
        solve(u, np.ones_like(u), spacing=spacing)
    assert np.array_equal(*solutions)
    assert Field(DOMAIN, nodal=True, device="cpu")[0].box.hi == [7, 5, 0]
    field = field_of(torch.ones(5, 7), ghosts=1, periodic=True)
    field.exchange()
    assert all(part.array.all() for part in field)


def test_each_component_has_its_own_walls(device):
    whole = torch.randn(2, 1, 5, 7, dtype=torch.float64, device=device)
    field, values = (field_of(whole, ghosts=1, components=2) for _ in range(2))
    values.data.fill_(3)
    boundaries = [
        Boundary("extrapolate_constant", "reflect_even"),
        Boundary(Wall("neumann", 1), (None, "reflect_odd")),
    ]
    field.fill(boundaries, spacing=0.5, wall_values=values)
    expected = torch.nn.functional.pad(whole, (1, 1, 1, 1), "replicate")
    expected[1, ..., [0, -1]] += 2
    expected[1, :, 0] = 0
    expected[1, :, -1] *= -1
    for part, box in zip(field, BOXES):
        window = expected[..., box.lo[1] : box.hi[1] + 3, box.lo[0] : box.hi[0] + 3]
        rows = slice(1 if box.lo[1] == 0 else 0, None)
        assert torch.equal(part.array[0], window[0]) and torch.equal(
            part.array[1, :, rows], window[1, :, rows]
        )


@pytest.mark.gpu
def test_a_loop_over_faces_reaches_the_last():
    u = field_of(torch.arange(7.0, device="cuda").expand(5, 7) ** 2, ghosts=1)
    flux = Field(DOMAIN, BOXES, nodal=[True], dtype=torch.float32)
    u.fill(Boundary("reflect_odd"))
    Loop("out real flux, in real u", "flux(i, j) = u(i, j) - u(i - 1, j);")(flux, u)
    assert flux[2].array[0, 0].tolist() == [[5, 7, 9, 11, -72]] * 3
