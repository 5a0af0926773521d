"""A text table in any supported form gives the clean file's numbers, or a specific message."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from triqs_mldmft.errors import InputError
from triqs_mldmft.io.tables import read_density_of_states, read_matsubara_table
from triqs_mldmft.io.tables import text as table_text

DATA_DIRECTORY = Path(__file__).parents[1] / "data/tables"
BETA = 20.0
W = np.arange(1, 60, 2) * np.pi / BETA
SIGMA = 1 + 0.8 / (1j * W - 0.3)
ROWS = np.column_stack([W, SIGMA.real, SIGMA.imag])
NEGATIVE = ROWS[::-1] * [-1, 1, -1]
OTHER_SIGMA = 2 + 0.5 / (1j * W + 0.7)
OTHER_COLUMNS = np.column_stack([OTHER_SIGMA.real, OTHER_SIGMA.imag])


def format_rows(rows=ROWS, separator=" ", form="{:.12e}"):
    return "".join(separator.join(map(form.format, row)) + "\n" for row in rows)


@pytest.fixture
def save_table(tmp_path):
    def write_file(content):
        (tmp_path / "table.dat").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return str(tmp_path / "table.dat")

    return write_file


FORMS = {
    "clean": format_rows(),
    "comments": "# beta = 20\n! U 2\n" + format_rows().replace("\n", "  # row\n", 3) + "% end",
    "title and header": "Self-energy, run 3 of 2024\n\nw_n   Re Sigma   Im Sigma\n-----\n"
    + format_rows(),
    "blank lines": "\n" + format_rows().replace("\n", "\n \n"),
    "commas": '"wn","ReSigma","ImSigma"\n' + format_rows(separator=",") + ",,\n",
    "commas and spaces": format_rows(separator=", "),
    "tabs": format_rows(separator="\t"),
    "Windows": "\N{ZERO WIDTH NO-BREAK SPACE}" + format_rows().replace("\n", "\r\n"),
    "Latin-1 comment": "# µ = 1\n".encode("latin-1") + format_rows().encode(),
    "en dashes": format_rows(form="{:.12f}").replace("-", "\N{EN DASH}"),
    "parameter lines": "beta = 20\nU 2 eV\n3 orbitals were solved for\n" + format_rows(),
    "numbered names": "# [1] w\n# [2] Re Sigma\n# [3] Im Sigma\n" + format_rows(),
    "zero errors": format_rows(np.column_stack([ROWS, 0 * W, 0 * W])),
    "G before Sigma": "w ReG ImG ReSigma ImSigma\n"
    + format_rows(np.column_stack([W, OTHER_COLUMNS, ROWS[:, 1:]])),
    "Fortran": format_rows().replace("e", "D"),
    "Fortran pairs": "".join(f"{w} ({re},{im})\n" for w, re, im in ROWS),
    "decimal commas": format_rows(separator=";").replace(".", ","),
    "both signs": format_rows(np.vstack([NEGATIVE, ROWS])),
    "negative only": format_rows(NEGATIVE),
    "descending": format_rows(ROWS[::-1]),
}


@pytest.mark.parametrize("form", FORMS)
def test_equivalent_forms_give_same_values(save_table, form):
    beta, values, errors = read_matsubara_table(save_table(FORMS[form]))
    assert beta == pytest.approx(BETA, rel=1e-11)
    np.testing.assert_allclose(values[""], SIGMA, rtol=1e-11)
    assert errors is None


def test_one_error_or_one_for_each_part(save_table):
    errors = np.ones((len(W), 2)) * [1e-3, 7e-3]
    assert read_matsubara_table(save_table(format_rows(np.hstack([ROWS, errors[:, :1]])))).errors[
        ""
    ] == pytest.approx(1e-3)
    with_header = "# wn ReS ImS ReS_err ImS_err\n" + format_rows(np.hstack([ROWS, errors]))
    assert read_matsubara_table(save_table(with_header)).errors[""] == pytest.approx(5e-3)


def test_columns_can_be_chosen(save_table):
    path = save_table(format_rows(np.column_stack([np.arange(len(W)), ROWS[:, [0, 2, 1]]])))
    np.testing.assert_allclose(read_matsubara_table(path, [2, 4, 3]).values[""], SIGMA)
    with pytest.raises(InputError, match="has columns 1 to 4"):
        read_matsubara_table(path, [0, 1, 2])


@settings(derandomize=True, deadline=None, max_examples=15)
@given(beta=st.floats(0.01, 1000), n_iw=st.integers(5, 2000))
def test_beta_is_inferred_from_rounded_frequencies(tmp_path_factory, beta, n_iw):
    path = tmp_path_factory.mktemp("rounded") / "sigma.dat"
    w = np.arange(1, 2 * n_iw, 2) * np.pi / beta
    np.savetxt(path, np.column_stack([w, 0 * w, -1 / w]), fmt="%.4e")
    assert read_matsubara_table(str(path)).beta == pytest.approx(beta, rel=5e-5)


def test_fortran_exponent_without_letter(save_table):
    assert table_text.read_table(save_table("1.0 0.25-101\n2.0 -1.5+100\n")).values[
        :, 1
    ].tolist() == [
        0.25e-101,
        -1.5e100,
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "contains no table"),
        (format_rows().encode("utf-16"), "UTF-8"),
        (format_rows() + "1.0 2.0\n", "line 31 has 2 columns"),
        (format_rows() + "9.6 ****** -0.1\n", r"line 31: '\*+' is not a number"),
        ("0.157 1.o -2\n" + format_rows(ROWS[1:]), "line 1: '1.o' is not a number"),
        (format_rows() + "9.58 NaN -0.1\n", "line 31: the value in column 2 is NaN"),
        (format_rows(np.delete(ROWS, 20, axis=0)), "line 21: after w = 6.126"),
        (format_rows(ROWS[1:]), "line 2: after w"),
        (format_rows() * 2, "once"),
        ("0.157 n/a n/a\n" + format_rows(ROWS[1:]), "line 1: 'n/a' is not a number"),
        (format_rows(np.hstack([ROWS, OTHER_COLUMNS, OTHER_COLUMNS])), "7 columns and no names"),
        (format_rows(ROWS - [W[0], 0, 0]), "fermionic"),
        (format_rows(ROWS * [BETA / np.pi, 1, 1], form="{:.6g}"), "1, 3, 5"),
        (format_rows(ROWS[:, :2]), "has 2 columns"),
        (format_rows(ROWS[:, [0, 1, 2, 1, 2]]), "column 4 has negative numbers"),
        ("wn,ImSigma,ReSigma\n" + format_rows(ROWS[:, [0, 2, 1]], ","), "--columns"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_ambiguous_input_is_refused_with_cause(save_table, content, message):
    with pytest.raises(InputError, match=message):
        read_matsubara_table(save_table(content))


def test_density_of_states_has_energy_then_density(save_table):
    table = np.array([[-1, 0, 0], [0, 1, 0.5], [1, 0, 1]])
    np.testing.assert_array_equal(
        read_density_of_states(save_table(format_rows(table)), [1, 2]), table.T[:2]
    )
    with pytest.raises(InputError, match="--dos-columns 1 2"):
        read_density_of_states(save_table(format_rows(table)))
    with pytest.raises(InputError, match="--dos-columns 2 1"):
        read_density_of_states(save_table(format_rows(table[:, [1, 0]])))


EXTRA_COLUMNS = {
    "Z": 1 / (1 - SIGMA.imag / W),
    "abs(Sigma)": np.abs(SIGMA),
    "Z0": np.full(len(W), 0.45),
    "m*": 1 - SIGMA.imag / W,
    "n": np.arange(1.0, len(W) + 1),
}


@pytest.mark.parametrize("name", EXTRA_COLUMNS)
def test_fourth_column_that_is_no_error_is_never_used_as_one(save_table, caplog, name):
    rows = format_rows(np.column_stack([ROWS, EXTRA_COLUMNS[name]]), form="{:.4f}")
    with pytest.raises(InputError, match="column 4 .*--columns 1 2 3"):
        read_matsubara_table(save_table(rows))
    assert read_matsubara_table(save_table(f"# w ReSigma ImSigma {name}\n" + rows)).errors is None
    assert f"not used: column 4 ('{name}')" in caplog.text


@pytest.mark.parametrize("is_noisy", [True, False])
def test_errors_above_signal_give_warning(save_table, caplog, is_noisy):
    noise = is_noisy * np.random.default_rng(0).normal(size=ROWS.shape) * [0, 0.5, 0.5]
    rows = format_rows(np.column_stack([ROWS + noise, np.full(len(W), 0.5)]))
    table = read_matsubara_table(save_table(("" if is_noisy else "w Re Im error\n") + rows))
    assert table.errors[""] == pytest.approx(0.5)
    assert "hardly constrain the spectrum" in caplog.text


def test_named_columns_give_several_flavours(save_table):
    header = "# w_n Re_Sigma_up Im_Sigma_up Re_Sigma_dn Im_Sigma_dn\n"
    table = read_matsubara_table(save_table(header + format_rows(np.hstack([ROWS, OTHER_COLUMNS]))))
    assert table.values["Sigma_up"].ravel() == pytest.approx(SIGMA)
    assert table.values["Sigma_dn"].ravel() == pytest.approx(OTHER_SIGMA)


def format_iqist(*flavours):
    blocks = [
        "".join(f"{index:6d}" + format_rows([row], "", "{:16.8f}") for row in rows)
        for index, rows in enumerate(flavours, 1)
    ]
    return "\n\n".join(blocks)


def test_iqist_flavours_keep_their_own_errors(save_table):
    errors = np.full((len(W), 2), 1e-3)
    content = format_iqist(np.c_[ROWS, errors], np.c_[W, OTHER_COLUMNS, 2 * errors])
    table = read_matsubara_table(save_table(content))
    assert table.values == {"1": pytest.approx(SIGMA), "2": pytest.approx(OTHER_SIGMA)}
    assert table.errors == {"1": pytest.approx(1e-3), "2": pytest.approx(2e-3)}
    assert read_matsubara_table(save_table(content), [2, 3, 4]).errors is None
    with pytest.raises(InputError, match="flavour 2 has 29 frequencies"):
        read_matsubara_table(save_table(content.rstrip().rpartition("\n")[0]))


def test_early_iqist_has_spin_down_instead_of_errors(save_table):
    table = read_matsubara_table(save_table(format_iqist(np.c_[ROWS, OTHER_COLUMNS])))
    assert table.values == {"1_up": pytest.approx(SIGMA), "1_down": pytest.approx(OTHER_SIGMA)}
    assert table.errors is None


@pytest.mark.parametrize("subtracted", [(1, 2), (0.4, 0.5)], ids=["sig.inp", "sig.out"])
@pytest.mark.parametrize("has_errors", [False, True])
def test_edmft_constant_is_restored(save_table, subtracted, has_errors):
    header = "# s_oo= [1.0, np.float64(2.0)]\n# Edc= [0.4, 0.5]\n"
    rows = np.c_[ROWS, OTHER_COLUMNS] - [0, subtracted[0], 0, subtracted[1], 0]
    errors = np.full((len(W), 4 * has_errors), 1e-3)
    path = save_table(header + format_rows(np.c_[rows, errors]))
    table = read_matsubara_table(path)
    assert table.values == {"1": pytest.approx(SIGMA), "2": pytest.approx(OTHER_SIGMA)}
    assert (table.errors is not None) == has_errors
    assert read_matsubara_table(path, [1, 4, 5]).values[""] == pytest.approx(OTHER_SIGMA)


def test_edmft_solver_output_has_whole_sigma(save_table):
    header = "# nf=1.02 mu=3.1 T=0.05 TrSigmaG=0.71 mom=[0.5,0.52]\n"
    table = read_matsubara_table(save_table(header + format_rows(np.c_[ROWS, OTHER_COLUMNS])))
    assert table.values == {"1": pytest.approx(SIGMA), "2": pytest.approx(OTHER_SIGMA)}


def test_edmft_file_with_unknown_constant_is_refused(save_table):
    lines = (DATA_DIRECTORY / "edmft_sig.inp").read_text().splitlines(keepends=True)
    with pytest.raises(InputError, match="converged neither to 0"):
        read_matsubara_table(save_table("".join(lines[:12])))
    with pytest.raises(InputError, match="line 1: expected a list of finite numbers"):
        read_matsubara_table(save_table("# s_oo= [2 * 3]\n" + format_rows()))
    with pytest.raises(InputError, match="2 flavours and 3 columns"):
        read_matsubara_table(save_table("# s_oo= [2, 3]\n" + format_rows()))


@pytest.mark.parametrize("w", [np.r_[-W[::-1], W], -W], ids=["both signs", "negative"])
def test_dcore_gives_complex_matrix_of_each_shell_and_spin(save_table, w):
    def compute_sigma(w, shell, spin):
        amplitudes = np.array([1, 0.5j])[: 2 - shell]
        pole = 1 / (1j * w[:, None, None] - (spin == "up"))
        return np.outer(amplitudes, amplitudes.conj()) * pole

    names = ["Frequency"]
    columns = [w]
    blocks = [(shell, spin) for shell in (0, 1) for spin in ("up", "down")]
    for shell, spin in blocks:
        sigma = compute_sigma(w, shell, spin)
        for a, b in np.ndindex(sigma.shape[1:]):
            element = f"(Sigma_{{shell={shell}, spin={spin}, {a}, {b}}})"
            names += ["Re" + element, "Im" + element]
            columns += [sigma[:, a, b].real, sigma[:, a, b].imag]
    header = "# Local self energy at imaginary frequency\n# [Column] Data\n"
    header += "".join(f"# [{number}] {name}\n" for number, name in enumerate(names, 1))
    table = read_matsubara_table(
        save_table(header + format_rows(np.transpose(columns), form="{:f}"))
    )
    assert table.beta == pytest.approx(BETA)
    assert table.values == {
        f"shell{shell}_{spin}": pytest.approx(compute_sigma(W, shell, spin), abs=1e-6)
        for shell, spin in blocks
    }


ENERGIES = np.linspace(-1, 1, 21)
DOS_ROWS = np.column_stack([ENERGIES, 1.2 - ENERGIES**2])
DOS_FORMS = {
    "count and Fermi energy": "21 0.35\n" + format_rows(DOS_ROWS),
    "Fermi energy and count": "title\n0.35 21\n" + format_rows(DOS_ROWS),
    "named Fermi energy": "EFermi 0.35\n" + format_rows(DOS_ROWS),
    "en dashes": format_rows(DOS_ROWS).replace("-", "\N{EN DASH}"),
}


@pytest.mark.parametrize("form", DOS_FORMS)
def test_density_of_states_forms_give_same_values(save_table, form):
    actual = read_density_of_states(save_table(DOS_FORMS[form]))
    np.testing.assert_allclose(actual, DOS_ROWS.T, atol=1e-12)


def test_energy_equal_to_row_count_is_data(save_table):
    rows = np.column_stack([np.arange(5, -1, -1), [1, 2, 3, 3, 2, 1]])
    np.testing.assert_array_equal(read_density_of_states(save_table(format_rows(rows))), rows.T)


@pytest.mark.parametrize(
    "first_line", [b"-1.1 n/a", b"n/a 0.0", b"NA NA", b"\x961.1 0.0", b"- 1.1 0.0", b"400 0.35"]
)
def test_malformed_first_row_is_not_dropped(save_table, first_line):
    with pytest.raises(InputError, match="line 2"):
        read_density_of_states(
            save_table(b"E DOS\n%s\n" % first_line + format_rows(DOS_ROWS).encode())
        )


def test_oversized_file_is_refused_with_size_and_limit(save_table):
    with open(path := save_table(""), "wb") as file:
        file.truncate(120 * 10**6)
    with pytest.raises(InputError, match="120.0 MB, and the limit for a text file is 50 MB"):
        read_matsubara_table(path)


@pytest.mark.parametrize("quantity", ["constant Z", "abs(G)"])
def test_fourth_column_far_below_a_large_sigma_is_not_used_as_an_error(tmp_path, quantity):
    w = np.pi / 40 * np.arange(1, 600, 2)
    sigma = 5 + 25j * w / (-(w**2) - 9)
    column = np.full(len(w), 0.26) if quantity == "constant Z" else 1 / (w + 2 - sigma.imag)
    np.savetxt(tmp_path / "sigma.dat", np.c_[w, sigma.real, sigma.imag, column])
    with pytest.raises(InputError, match=r"column 4 .* not taken as an error"):
        read_matsubara_table(str(tmp_path / "sigma.dat"))


@pytest.mark.parametrize(
    "header",
    ["w absSigma ImSigma", "w |S| phase", "w ReSigma -ImSigma", "w ReSigma ReG ImSigma"],
)
def test_columns_that_are_named_as_other_quantities_are_refused(tmp_path, header):
    w = np.pi / 10 * np.arange(1, 40, 2)
    columns = [w] + [1 / w] * (len(header.split()) - 1)
    np.savetxt(tmp_path / "sigma.dat", np.transpose(columns), header=header)
    with pytest.raises(InputError, match=r"The columns of .* --columns"):
        read_matsubara_table(str(tmp_path / "sigma.dat"))


def test_first_line_far_outside_the_energy_grid_is_refused_unless_it_has_no_states(tmp_path):
    path = tmp_path / "dos.dat"
    rows = np.c_[np.linspace(-1, 1, 21), np.ones(21)]
    np.savetxt(path, np.r_[[[-3.2, 1]], rows])  # a Fermi energy and the number of spins
    with pytest.raises(InputError, match=r"line 1: the energy -3\.2"):
        read_density_of_states(str(path))
    np.savetxt(path, np.r_[[[-3.2, 0]], rows])
    assert len(read_density_of_states(str(path))[0]) == 22
