"""Wannier90 files, written here in the formats of its user guide."""

from itertools import product

import numpy as np
import pytest

from triqs_mldmft import TightBinding, read_wannier90
from triqs_mldmft.errors import InputError

K = np.random.default_rng(0).uniform(-3, 3, (5, 3))
VECTORS = list(product(range(-2, 3), range(-2, 3), [0]))
#: Of the Wigner-Seitz cell of a 4 x 4 x 1 mesh.
DEGENERACIES = [2 ** sum(abs(step) == 2 for step in vector) for vector in VECTORS]


def draw_hoppings(size=2):
    values = np.random.default_rng(1).normal(size=(len(VECTORS), size, size, 2)).round(3) @ [1, 1j]
    return values + values[::-1].conj().transpose(0, 2, 1)


def format_hamiltonian(hoppings):
    size = hoppings.shape[1]
    lines = [" written on 7Jan2027 at 10:00:00", f"{size:12}", f"{len(VECTORS):12}"]
    lines += ["".join(f"{d:5}" for d in DEGENERACIES[start : start + 15]) for start in (0, 15)]
    for (vector, matrix), n, m in product(
        zip(VECTORS, hoppings, strict=True), range(size), range(size)
    ):
        label = "".join(f"{index:5}" for index in (*vector, m + 1, n + 1))
        lines.append(f"{label}{matrix[m, n].real:12.6f}{matrix[m, n].imag:12.6f}")
    return "\n".join(lines) + "\n"


def list_shifts(vector, m, n):
    """Orbital 2 is displaced along x, so its nearest image to orbital 1 is unique."""
    x, y, _ = vector
    x_shifts = [0]
    if abs(x) == 2:
        x_shifts = [0, -2 * x] if m == n else [2 * (m - n) - x]
    y_shifts = [0, -2 * y] if abs(y) == 2 else [0]
    return list(product(x_shifts, y_shifts, [0]))


def format_shifts(header="## written on 7Jan2027 at 10:00:00 with use_ws_distance=.true."):
    lines = [header]
    for vector, m, n in product(VECTORS, range(2), range(2)):
        shifts = list_shifts(vector, m, n)
        rows = [(*vector, m + 1, n + 1), (len(shifts),), *shifts]
        lines += ["".join(f"{value:5}" for value in row) for row in rows]
    return "\n".join(lines) + "\n"


def compute_hamiltonians(hoppings):
    return np.tensordot(np.exp(1j * K @ np.transpose(VECTORS)) / DEGENERACIES, hoppings, 1)


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "my model_hr.dat"
    path.write_text(format_hamiltonian(draw_hoppings()))
    return path


def test_complex_hoppings_are_divided_by_degeneracies(path):
    assert read_wannier90(path).compute_hamiltonian(K) == pytest.approx(
        compute_hamiltonians(draw_hoppings())
    )


def test_one_wannier_function_gives_one_band_lattice(path):
    path.write_text(format_hamiltonian(draw_hoppings(1)))
    lattice = read_wannier90(str(path))
    assert isinstance(lattice, TightBinding)
    assert lattice.compute_dispersion(K) == pytest.approx(
        compute_hamiltonians(draw_hoppings(1)).ravel()
    )


def test_shift_file_divides_each_element_between_its_images(path):
    hoppings = draw_hoppings()
    expected = np.zeros((len(K), 2, 2), complex)
    for index, m, n in np.ndindex(hoppings.shape):
        images = np.add(VECTORS[index], list_shifts(VECTORS[index], m, n))
        phases = np.exp(1j * K @ images.T).mean(axis=1)
        expected[:, m, n] += hoppings[index, m, n] * phases / DEGENERACIES[index]
    assert np.abs(expected - compute_hamiltonians(hoppings)).max() > 1
    path.with_name("my model_wsvec.dat").write_text(format_shifts())
    assert read_wannier90(path).compute_hamiltonian(K) == pytest.approx(expected)


def test_shifts_that_are_already_applied_are_ignored(path):
    header = "## with use_ws_distance=.true.  write_ndegen_applied=.true."
    path.with_name("my model_wsvec.dat").write_text(format_shifts(header))
    assert read_wannier90(path).compute_hamiltonian(K) == pytest.approx(
        compute_hamiltonians(draw_hoppings())
    )


def format_exponents(text):
    lines = text.splitlines()
    rows = [line.split() for line in lines[5:]]
    elements = [" ".join(row[:5] + [f"{float(x):.9E}" for x in row[5:]]) for row in rows]
    return "\n".join(lines[:5] + [line.replace("E", "D") for line in elements])


def reorder_elements(text):
    """Make the orbital indices the slowest ones."""
    lines = text.splitlines()
    return "\n".join(lines[:5] + sorted(lines[5:], key=lambda line: line[15:25]))


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("   ", "\t").rstrip(),
        lambda text: text[text.index("\n") :] + "\n\n",
        lambda text: text[text.index("\n") + 1 :],
        lambda text: "# my model\n" + text.replace("\n", " ! note\n\n"),
        lambda text: text.replace("    2\n    1", "    2    1"),
        format_exponents,
        reorder_elements,
    ],
)
def test_file_as_users_save_it_gives_same_lattice(path, transform):
    expected = read_wannier90(path).compute_hamiltonian(K)
    path.write_bytes(transform(path.read_text()).encode())
    assert read_wannier90(path).compute_hamiltonian(K) == pytest.approx(expected)


def replace_line(index, line):
    return lambda lines: [*lines[:index], line, *lines[index + 1 :]]


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda lines: [], "expected the number of Wannier functions, found the end"),
        (lambda lines: lines[:-3], "ends after 97 of its 100"),
        (lambda lines: lines + lines[-1:], "line 106: .* has more"),
        (lambda lines: lines[:-1] + lines[-2:-1], "repeats an element"),
        (replace_line(1, "3.8 0.0 0.0"), "line 2: expected the number .* seedname_hr.dat"),
        (replace_line(1, "48"), "48 Wannier functions, .* dft_tools"),
        (replace_line(2, "1000000000"), "the range is 1 to 2000000"),
        (replace_line(4, "0 " * 10), "25 positive degeneracies"),
        (replace_line(5, "-2 -2 0 1 1 ********** 0"), r"line 6: .* found '-2 -2 0 1 1 \*"),
        (replace_line(5, "-2 -2 0 1 1 NaN 0"), "line 6: .* finite"),
        (replace_line(5, "-2 -2 0 0 1 0.5 0"), "line 6: m and n must be from 1 to 2"),
        (replace_line(5, "-2 -2 0 1 1 9.5 0"), "_hr.dat: The hoppings are not hermitian"),
    ],
)
def test_invalid_file_raises_with_its_cause(path, transform, message):
    path.write_text("\n".join(transform(path.read_text().splitlines())))
    with pytest.raises(InputError, match=message):
        read_wannier90(path)


def test_shift_file_of_another_run_raises(path):
    shift_path = path.with_name("my model_wsvec.dat")
    shift_path.write_text(format_shifts() + "9 9 9 1 1\n1\n0 0 0\n")
    with pytest.raises(InputError, match="not in the Hamiltonian"):
        read_wannier90(path)
    shift_path.write_text("## header\n")
    with pytest.raises(InputError, match="lacks 100 elements"):
        read_wannier90(path)


def test_missing_file_raises(tmp_path):
    with pytest.raises(InputError, match="is not a file"):
        read_wannier90(tmp_path / "srvo3")
