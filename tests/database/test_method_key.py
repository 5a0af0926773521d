"""Points of a user's own impurity solver are shared with no other solver."""

import os
import subprocess
import sys
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest

from triqs_mldmft import IPT, Bethe, LatticeProblem, build_database
from triqs_mldmft.database import building
from triqs_mldmft.database.method_key import compute_method_keys

PROBLEMS = [LatticeProblem(Bethe(), 5, 1, mu=0.5, n_iw=64)]
OPTIONS = {"order": 1}
KEY_SCRIPT = """
import logging, numpy
from triqs_mldmft import ED
from triqs_mldmft.database.method_key import compute_method_keys
state = [ED(n_bath=3), numpy.arange(3), {"a", "b", "c", "d"}, logging.getLogger("x"), object()]
print(compute_method_keys(lambda problem: state[0](problem)))
"""


def solve_ipt(problem, *arguments, **options):
    return IPT()(problem, *arguments, **options)


def get_order(problem):
    return OPTIONS["order"]


def make_closure(value):
    return lambda problem: value


@dataclass
class OwnMethod:
    order: int

    def __call__(self, problem):
        return self.order


@pytest.mark.parametrize(
    "make_method",
    [
        lambda order: (lambda problem: 1, lambda problem: 2)[order - 1],
        lambda order: lambda problem, order=order: order,
        make_closure,
        lambda order: make_closure(np.full(2000, order)),
        lambda order: partial(solve_ipt, order=order),
        OwnMethod,
        lambda order: OwnMethod(order).__call__,
    ],
)
def test_key_depends_on_code_and_values_but_not_on_identity(make_method):
    first, equal, other = (compute_method_keys(make_method(order)) for order in (1, 1, 2))
    assert first == equal
    assert set(first).isdisjoint(other)


def test_key_depends_on_global_values(monkeypatch):
    key = compute_method_keys(get_order)[0]
    monkeypatch.setitem(OPTIONS, "order", 2)
    assert compute_method_keys(get_order)[0] != key


@pytest.mark.slow
def test_key_is_the_same_in_every_process():
    keys = {
        subprocess.check_output(
            [sys.executable, "-c", KEY_SCRIPT], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(keys) == 1


def test_each_closure_has_its_own_point_and_resumes(tmp_path):
    def build_with_closure(solver):
        def solve_problem(*arguments, **options):
            return solver(*arguments, **options)

        return build_database(tmp_path / "a.h5", PROBLEMS, method=solve_problem, workers=1)

    assert [len(build_with_closure(solver)) for solver in (IPT(), solve_ipt, IPT())] == [1, 2, 2]


def test_point_that_version_0_1_stored_by_function_name_is_not_solved_again(tmp_path, monkeypatch):
    build = partial(build_database, tmp_path / "a.h5", PROBLEMS, method=solve_ipt, workers=1)
    with monkeypatch.context() as patch:
        patch.setattr(building, "compute_method_keys", lambda method: ["solve_ipt"])
        build()
    assert len(build()) == 1
