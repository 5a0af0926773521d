import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from triqs.atom_diag import AtomDiag
from triqs.operators import Operator, c, c_dag, dagger, n

from solver_cases import make_quartic_operator
from triqs_mldmft.convert.operators import (
    make_fock_matrix,
    make_quadratic_operator,
    parse_operator,
)
from triqs_mldmft.convert.structure import Structure
from triqs_mldmft.errors import InputError
from triqs_mldmft.problem import make_hubbard_tensor


def make_structure(gf_struct):
    return Structure.from_arguments(1.0, gf_struct, 4, 8, 2, False)


@pytest.mark.parametrize("names", [("up", "down"), ("down", "up"), ("0", "1")])
def test_hubbard_u_is_the_same_for_any_names(names):
    h = parse_operator(
        3 * n(names[0], 0) * n(names[1], 0), make_structure([(name, 1) for name in names])
    )
    np.testing.assert_array_equal(h.interaction, make_hubbard_tensor(3))
    assert not h.one_body


def test_the_symmetric_form_splits_into_u_and_a_level():
    h = parse_operator(
        4 * (n("up", 0) - 0.5) * (n("dn", 0) - 0.5), make_structure([("up", 1), ("dn", 1)])
    )
    np.testing.assert_array_equal(h.interaction, make_hubbard_tensor(4))
    assert {block: t.item() for block, t in h.one_body.items()} == {"up": -2, "dn": -2}


@settings(derandomize=True, deadline=None, max_examples=20)
@given(seed=st.integers(0, 10**6), imaginary=st.sampled_from([0, 1j]))
def test_matrices_and_tensor_rebuild_any_hermitian_operator(seed, imaginary):
    rng = np.random.default_rng(seed)
    blocks = make_structure([("z", 2), ("a", 2)])
    labels = list(blocks.flavours)
    h = Operator()
    for a, b, d, e in itertools.product(labels, repeat=4):
        if rng.random() < 0.1:
            h += (rng.normal() + imaginary * rng.normal()) * c_dag(*a) * c_dag(*b) * c(*d) * c(*e)
    h += (rng.normal() + imaginary * rng.normal()) * c_dag("z", 0) * c("z", 1)
    h += dagger(h)
    parsed = parse_operator(h + 7, blocks)
    rebuilt = make_quadratic_operator(parsed.one_body) + make_quartic_operator(
        parsed.interaction, blocks.flavours
    )
    assert max((abs(value) for _, value in rebuilt - h), default=0) < 1e-12
    assert np.iscomplexobj(parsed.interaction) == bool(imaginary)
    spectrum = np.sort(np.concatenate(AtomDiag(h, labels, [sum(n(*a) for a in labels)]).energies))
    eigenvalues = np.linalg.eigvalsh(make_fock_matrix(h, blocks).toarray())
    np.testing.assert_allclose(eigenvalues - eigenvalues[0], spectrum, atol=1e-10)


def test_rounding_errors_are_not_complex_terms():
    h = parse_operator(
        (2 + 1e-13j) * n("a", 0) * n("a", 1) + 1e-13 * c_dag("a", 0) * c("a", 1),
        make_structure({"a": 2}),
    )
    assert h.interaction.dtype == float
    assert not h.one_body


@pytest.mark.parametrize(
    ("term", "reason"),
    [
        (c_dag("a", 0) * c("b", 0), "joins two blocks"),
        (c("a", 0) * c("b", 0), "particle number"),
        (n("a", 0) * n("a", 1) * n("b", 0), "more than two"),
    ],
)
def test_terms_outside_the_tensor_are_named(term, reason):
    assert (
        reason in parse_operator(term + dagger(term), make_structure({"a": 2, "b": 1})).unsupported
    )


@pytest.mark.parametrize(
    ("operator", "message"),
    [
        (c_dag("a", 0) * c("a", 1), "not hermitian"),
        (1j * n("a", 0) * n("a", 1), "not hermitian"),
        (np.nan * n("a", 0), "NaN"),
        (n("b", 0), r"\('b', 0\), which is not in gf_struct"),
        (n("a", 2), "counted from 0"),
        (2.0, "must be a TRIQS Operator"),
    ],
)
def test_bad_operators_are_refused(operator, message):
    with pytest.raises(InputError, match=message):
        parse_operator(operator, make_structure({"a": 2}))
