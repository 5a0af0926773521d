"""Archives as tutorials, dft_tools, solid_dmft and modest write them."""

import re
from pathlib import Path

import numpy as np
import pytest
from h5 import HDFArchive
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import trapezoid

from archive_cases import IW, compute_sigma, make_function, make_sigma
from solver_cases import compute_max_difference, make_bethe_solver, make_hubbard_interaction
from triqs_mldmft import Continuation
from triqs_mldmft.errors import InputError
from triqs_mldmft.io.archive_writing import write_entries
from triqs_mldmft.io.archives import Entry, Reader
from triqs_mldmft.io.layouts import read_archive, tutorial

LAST = "DMFT_results/last_iter/"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.h5"


@pytest.mark.parametrize(
    ("older", "latest"),
    [
        (["Sigma-2", "Sigma-9", "G-11"], "Sigma-10"),
        (["Sigma_iw-0"], "Sigma_iw-1"),
        (["Sigma_-9"], "Sigma_-10"),
        (["S-9"], "S-10"),
        (["Sigma_imp_iw-9"], "Sigma_imp_iw-10"),
        (["Sigma_iter3"], "Sigma_iter12"),
        (["loop-000/Sigma_iw"], "loop-001/Sigma_iw"),
        (["it=1/Sigma_iw", "it=9/Sigma_iw"], "it=10/Sigma_iw"),
        (["iterations/9/Sigma"], "iterations/10/Sigma"),
        (["U2.5/iteration_9/self_energy"], "U2.5/iteration_10/self_energy"),
        (["G_iw"], "S_iw"),
        (["Sigma_iw_raw"], "Sigma_iw"),
        (["dmft_output/Sigma-7"], "dmft_output/Sigma_iw"),
        (["dmft_output/iterations", "dmft_output/Sigma_iw_9"], "dmft_output/Sigma_iw_10"),
        (["DMFT_results/Iterations/Sigma_it9"], "DMFT_results/Iterations/Sigma_it10"),
        (["DMFT_results/it_5/Sigma_freq_0", LAST + "Sigma_dlr_0"], LAST + "Sigma_freq_0"),
    ],
)
def test_last_iteration_is_read_and_logged(path, older, latest, caplog):
    write_entries(path, dict.fromkeys(older, make_sigma(2.0)) | {latest: make_sigma(1.0)})
    with caplog.at_level("INFO", "triqs_mldmft"):
        (source,) = read_archive(path)
    assert source.key == latest
    assert repr(latest) in caplog.text
    assert np.array_equal(source.sigma["up"].ravel(), compute_sigma(IW))


@settings(max_examples=50, deadline=None, derandomize=True)
@given(
    st.sampled_from(["Sigma_{}", "{}/Sigma_iw", "U-3/{}/S_iw", "{}/imp_1/Sigma"]),
    st.sampled_from(["it", "iter", "iteration", "loop", "step", "Iter"]),
    st.sampled_from(["", "-", "_", "=", " "]),
    st.integers(0, 10**4),
)
def test_labelled_number_is_the_iteration_of_one_run(template, word, separator, number):
    first, other = (
        tutorial.find_role(Entry(template.format(f"{word}{separator}{n}"), "Gf", "Matsubara"))
        for n in (0, number)
    )
    assert other.iteration == number
    assert (other.run, other.impurity) == (first.run, first.impurity)


@pytest.mark.parametrize(
    "keys",
    [
        ["U-2/Sigma", "U-3/Sigma"],
        ["Sigma_0", "Sigma_1"],
        ["a/last_iter/Sigma", "b/it_3/Sigma"],
        [f"a/{LAST}Sigma_freq_0", f"b/{LAST}Sigma_freq_0"],
    ],
)
def test_ambiguous_archive_lists_its_candidates(path, keys):
    write_entries(path, dict.fromkeys(keys, make_sigma()))
    with pytest.raises(InputError, match=f"choose one with key=, from {keys[0]!r}, {keys[1]!r}"):
        read_archive(path)
    assert read_archive(path, keys[1])[0].key == keys[1]


def test_key_of_a_group_selects_its_last_iteration(path):
    keys = ["U-2/Sigma-1", "U-2/Sigma-2", "U-3/Sigma-5"]
    write_entries(path, dict.fromkeys(keys, make_sigma()))
    assert read_archive(path, "U-2")[0].key == "U-2/Sigma-2"
    with pytest.raises(InputError, match="no Green's function or solver under 'U-4': choose from"):
        read_archive(path, "U-4")


def test_sigma_follows_from_g0_and_g_of_the_same_iteration(path):
    weiss = 1 / (IW + 1 + 0.5j)
    entries = {
        "G0-1": weiss,
        "G0-2": weiss,
        "G-1": weiss,
        "G-2": 1 / (1 / weiss - compute_sigma(IW)),
    }
    write_entries(path, {key: make_function({"up": values}) for key, values in entries.items()})
    assert read_archive(path)[0].sigma["up"].ravel() == pytest.approx(compute_sigma(IW))


def test_solid_dmft_ignores_its_stored_solvers(path):
    solver = make_bethe_solver(n_iw=200)
    solver.solve(h_int=make_hubbard_interaction())
    entries = {f"DMFT_input/solver/it_{iteration}/S_0": solver for iteration in (-1, 1)}
    entries |= {
        "DMFT_input/solver/it_-1/G0_freq_0": solver.G0_iw,
        "DMFT_input/h_int": [make_hubbard_interaction()],
        LAST + "Sigma_freq_0": solver.Sigma_iw,
        LAST + "G0_freq_0": solver.G0_iw,
        LAST + "Gimp_freq_0": solver.G_iw,
    }
    write_entries(path, entries)
    result = Continuation().run(path)
    assert result.key == LAST + "Sigma_freq_0"
    assert result.sum_rule["up"] == pytest.approx(1, rel=5e-3)  # U^2 / 4, from h_int and G0
    assert read_archive(path, "DMFT_input/solver/it_1/S_0")[0].moments is not None


def test_ctseg_moments_leave_the_weight_unknown(path):
    moments = {block: np.full((1, 1, 1), 1.5 + 0j) for block in ("up", "down")}
    write_entries(
        path, {LAST + "Sigma_freq_0": make_sigma(1.5, 2), LAST + "Sigma_moments_0": moments}
    )
    result = Continuation().run(path)
    assert result.hartree["up"] == pytest.approx(1.5, rel=2e-3)
    assert result.sum_rule["up"] == pytest.approx(2, rel=0.02)


def test_moments_of_a_spin_flipped_copy_are_ignored(path):
    """solid_dmft flips the Sigma of the second sublattice, and copies its moments unchanged."""
    moments = {block: np.ones((2, 1, 1), complex) for block in ("up", "down")}
    entries = {"DMFT_input/afm_mapping": [[False, 0, False], [True, 0, True]]}
    for index in 0, 1:
        entries |= {
            f"{LAST}Sigma_freq_{index}": make_sigma(),
            f"{LAST}Sigma_moments_{index}": moments,
        }
    write_entries(path, entries)
    assert [source.moments is None for source in read_archive(path)] == [False, True]


def test_modest_checkpoint_adds_the_constant_and_stays_restartable(path):
    for iteration in range(11):
        constants = [np.full((1, 1), iteration / 4 + 0j), np.full((1, 1), 3.0 + 0j)]
        members = {"Sigma_imp_list": [make_sigma(0.0)], "Sigma_hartree_list": [constants]}
        with HDFArchive(str(path), "a") as archive:
            archive[str(iteration)] = members
    result = Continuation().run(path)
    assert [result.hartree["up"], result.hartree["down"]] == pytest.approx([2.5, 3], abs=2e-3)
    assert result.write(path) == "10/Sigma_w_0"
    with HDFArchive(str(path), "r") as archive:
        assert len(archive) == 11  # modest takes this for the number of iterations


def test_modest_checkpoint_without_its_constant_is_refused(path):
    write_entries(path, {"0/Sigma_imp_list": [make_sigma(0.0)]})
    with pytest.raises(InputError, match="dynamic part"):
        read_archive(path)


IMPURITIES = [make_sigma(1.0, 0.5), make_sigma(3.0, 9.0)]
DFT_TOOLS_KEYS = ["dmft_output/Sigma_w_0", "dmft_output/Sigma_w_1"]


@pytest.mark.parametrize(
    ("entries", "expected_keys"),
    [
        (
            {f"{LAST}Sigma_freq_{k}": sigma for k, sigma in enumerate(IMPURITIES)},
            [LAST + "Sigma_maxent_0", LAST + "Sigma_maxent_1"],
        ),
        ({"dmft_output/Sigma_iw": IMPURITIES}, DFT_TOOLS_KEYS),
        (
            {f"dmft_output/Sigma_iw_{k}": sigma for k, sigma in enumerate(IMPURITIES)}
            | {"dft_input/n_inequiv_shells": 2, "dmft_output/iterations": 1},
            DFT_TOOLS_KEYS,
        ),
        ({f"Sigma_imp{k}_it3": sigma for k, sigma in enumerate(IMPURITIES)}, DFT_TOOLS_KEYS),
        (
            {"0/Sigma_imp_list": IMPURITIES, "0/Sigma_hartree_list": [[np.zeros((1, 1))] * 2] * 2},
            ["0/Sigma_w_0", "0/Sigma_w_1"],
        ),
    ],
)
def test_all_impurities_share_one_mesh_and_get_their_own_keys(path, entries, expected_keys):
    write_entries(path, entries)
    results = Continuation().run(path)
    assert [result.hartree["up"] for result in results] == pytest.approx([1, 3], abs=0.01)
    assert results.write(path) == expected_keys
    with Reader(path) as reader:
        for key, result in zip(expected_keys, results, strict=True):
            assert reader.get(key).mesh == results.mesh
            assert compute_max_difference(reader.get(key), result.Sigma_w) == 0
            assert result.weight_outside["up"] < 0.01 * result.sum_rule["up"]
    assert [source.output_key for source in read_archive(path, results[1].key)] == expected_keys[1:]


def test_results_of_several_impurities_take_options_by_index_and_can_be_stored(path):
    results = Continuation().run(IMPURITIES, moments={1: (3.0, 9.0)})
    assert results[1].sum_rule["up"] == pytest.approx(9, rel=1e-3)
    write_entries(path, {"results": results})
    with Reader(path) as reader:
        restored = reader.get("results")
    assert np.array_equal(restored[1].sigma(0.1j)["up"], results[1].sigma(0.1j)["up"])
    assert restored.write(path) == DFT_TOOLS_KEYS
    with pytest.raises(InputError, match="impurity indices from 0 to 1"):
        Continuation().run(IMPURITIES, moments={2: (3.0, 9.0)})


@pytest.mark.parametrize(
    ("key", "expected_key"),
    [
        ("dmft_output/Sigma_iw", "dmft_output/Sigma_w"),
        ("R/last_iter/Sigma_freq_0", "R/last_iter/Sigma_maxent_0"),
    ],
)
def test_write_uses_the_other_tools_key_and_overwrites_only_on_request(path, key, expected_key):
    write_entries(path, {key: make_sigma()})
    result = Continuation().run(path)
    assert result.write(path) == expected_key
    before = path.read_bytes()
    with pytest.raises(InputError, match="overwrite=True"):
        result.write(path)
    assert path.read_bytes() == before
    result.write(path, overwrite=True)
    with Reader(path) as reader:
        assert compute_max_difference(reader.get(expected_key), result.Sigma_w) == 0
        assert compute_max_difference(reader.get(key), make_sigma()) == 0


@pytest.mark.filterwarnings("ignore::UserWarning:triqs_dft_tools.sumk_dft")
def test_manuals_dft_tools_recipe_gives_the_full_spectral_weight(tmp_path, monkeypatch):
    """Three bands near 13 eV with a double counting, as in a calculation of SrVO3."""
    sumk_dft = pytest.importorskip("triqs_dft_tools.sumk_dft")
    converter = pytest.importorskip("triqs_dft_tools.converters.hk")
    manual = (Path(__file__).parents[2] / "doc" / "archives.md").read_text()
    monkeypatch.chdir(tmp_path)
    energies = 12.5 + np.cos(np.pi * (np.arange(12) + 0.5) / 12)
    with open("SrVO3", "w") as file:  # the header of dft_tools's H(k) format, then each H(k)
        file.write("12\n3.0\n1\n1 1 2 3\n1\n1 1 2 3 0 0\n1 3\n")
        np.savetxt(
            file, np.vstack([np.vstack([e * np.eye(3), np.zeros((3, 3))]) for e in energies])
        )
    converter.HkConverter("SrVO3").convert_dft_input()
    sumk = sumk_dft.SumkDFT("SrVO3.h5", use_dft_blocks=True)
    sumk.set_mu(12.7)
    sumk.set_dc([{spin: 1.8 * np.eye(3) for spin in ("up", "down")}], [0.0])
    sumk.save(["chemical_potential", "dc_imp", "dc_energ"])
    sigma = make_function(dict.fromkeys(sumk.gf_struct_solver[0], compute_sigma(IW, 2.0)))
    write_entries("SrVO3.h5", {"dmft_output/Sigma_iw": sigma})
    namespace = {"Continuation": Continuation}
    exec(re.search(r"```py\n(.*?SumkDFTTools.*?)```", manual, re.DOTALL)[1], namespace)
    spectrum = -namespace["G_w"]["up_0"].data[:, 0, 0].imag / np.pi
    w = namespace["result"].w
    assert trapezoid(spectrum, w) == pytest.approx(1, abs=0.01)
    assert trapezoid(spectrum[w < 0], w[w < 0]) == pytest.approx(0.5, abs=0.02)


def test_impurities_that_end_at_different_iterations_draw_a_warning(path, caplog):
    keys = [f"DMFT_results/it_{it}/Sigma_freq_{index}" for it, index in [(9, 0), (9, 1), (10, 0)]]
    write_entries(path, dict.fromkeys(keys, make_sigma()))
    assert [source.key for source in read_archive(path, "DMFT_results/it_9")] == keys[:2]
    assert "different iterations" not in caplog.text
    assert [source.key for source in read_archive(path)] == [keys[2], keys[1]]
    assert "different iterations" in caplog.text
