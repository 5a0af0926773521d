"""The keywords of CTHYB's ``solve``: which exist, and which only Monte Carlo can serve."""

from collections.abc import Mapping
from difflib import get_close_matches
from numbers import Real
from typing import Any

from ..errors import InputError

_TWO_PARTICLE_KINDS = [
    "tau",
    "iw",
    "iw_nfft",
    "iw_pp",
    "iw_pp_nfft",
    "iw_ph",
    "iw_ph_nfft",
    "iwll_pp",
    "iwll_ph",
]
#: The attribute that each of these keywords fills.
TWO_PARTICLE_ATTRIBUTES = {f"measure_G2_{kind}": f"G2_{kind}" for kind in _TWO_PARTICLE_KINDS}
_QMC_ONLY_KEYWORDS = frozenset(
    ["measure_pert_order", "measure_O_tau", "performance_analysis", *TWO_PARTICLE_ATTRIBUTES]
)

#: CTHYB's core parameters, with the defaults of version 3.3 on the master. n_cycles has none.
DEFAULTS: dict[str, Any] = {
    "h_int": None,
    "h_loc0": None,
    "n_cycles": 0,
    "length_cycle": 50,
    "n_warmup_cycles": 5000,
    "max_time": -1,
    "random_seed": 34788,
    "random_name": "",
    "verbosity": 3,
    "partition_method": "autopartition",
    "quantum_numbers": [],
    "loc_n_min": 0,
    "loc_n_max": 2**31 - 1,
    "move_shift": True,
    "move_double": True,
    "move_global": {},
    "move_global_prob": 0.05,
    "proposal_prob": {},
    "use_trace_estimator": False,
    "use_norm_as_weight": False,
    "measure_G_tau": True,
    "measure_G_l": False,
    "measure_density_matrix": False,
    "measure_pert_order": False,
    "measure_O_tau": None,
    "measure_O_tau_min_ins": 10,
    **dict.fromkeys(TWO_PARTICLE_ATTRIBUTES, False),
    "measure_G2_block_order": "block_order::AABB",
    "measure_G2_blocks": set(),
    "measure_G2_n_tau": 10,
    "measure_G2_n_bosonic": 30,
    "measure_G2_n_fermionic": 30,
    "measure_G2_n_l": 20,
    "measure_G2_iwll_nfft_buf_size": 100,
    "nfft_buf_sizes": {},
    "performance_analysis": False,
    "imag_threshold": 1e-13,
    "off_diag_threshold": 0.0,
    "det_init_size": 100,
    "det_n_operations_before_check": 100,
    "det_precision_warning": 1e-8,
    "det_precision_error": 1e-5,
    "det_singular_threshold": -1.0,
}
TAIL_FIT_KEYWORDS = (
    "fit_min_n",
    "fit_max_n",
    "fit_min_w",
    "fit_max_w",
    "fit_max_moment",
    "fit_known_moments",
)
_OLD_NAMES = {"measure_g_tau": "measure_G_tau", "measure_g_l": "measure_G_l"}
_KNOWN_KEYWORDS = frozenset(
    [
        *DEFAULTS,
        *TAIL_FIT_KEYWORDS,
        *_OLD_NAMES,
        "perform_post_proc",
        "perform_tail_fit",
        "initial_configuration",  # CTHYB 4
    ]
)
#: The least value of each numeric keyword that is read here; -1 stands for "no limit".
_MIN_VALUES = {
    "n_cycles": -1,
    "length_cycle": 1,
    "max_time": -1,
    "loc_n_min": 0,
    "loc_n_max": 0,
    "imag_threshold": 0,
    "off_diag_threshold": 0,
}


def validate_keywords(keywords: dict[str, Any]) -> dict[str, Any]:
    """Return the `keywords` of ``solve`` under their current names.

    Raises
    ------
    TypeError
        If a keyword is unknown or ``h_int`` is missing, as in CTHYB.
    InputError
        If a number is out of range.
    """
    for name in sorted(keywords.keys() - _KNOWN_KEYWORDS):
        if name in ("method", "tolerance", "model"):
            raise TypeError(
                f"solve() has no keyword {name!r}: give it to the constructor of the solver."
            )
        matches = get_close_matches(name, _KNOWN_KEYWORDS, n=1)
        remedy = f"did you mean {matches[0]!r}?" if matches else "it takes those of triqs_cthyb."
        raise TypeError(f"solve() has no keyword {name!r}: {remedy}")
    if "h_int" not in keywords:
        raise TypeError("solve() needs h_int: give the interaction, or Operator() for none.")
    for name in keywords.keys() & _MIN_VALUES.keys():
        value = keywords[name]
        if not (isinstance(value, Real) and _MIN_VALUES[name] <= float(value) < 2**63):
            raise InputError(
                f"{name} = {value!r} is invalid: give a number from {_MIN_VALUES[name]} to 2^63."
            )
    return {_OLD_NAMES.get(name, name): value for name, value in keywords.items()}


def find_qmc_requests(keywords: dict[str, Any], flavour_count: int) -> list[str]:
    """Return the names among `keywords` that only CTHYB can serve, for `flavour_count` flavours."""
    requests = sorted(name for name in keywords.keys() & _QMC_ONLY_KEYWORDS if keywords[name])
    if keywords.get("loc_n_min", 0) > 0:
        requests.append("loc_n_min")
    if keywords.get("loc_n_max", flavour_count) < flavour_count:
        requests.append("loc_n_max")
    return requests


def convert_parameters(parameters: Any) -> dict[str, Any]:
    """Return CTHYB's ``last_solve_parameters`` as a dict. In version 4 they are attributes."""
    if isinstance(parameters, Mapping):
        return dict(parameters)
    return {name: getattr(parameters, name) for name in DEFAULTS if hasattr(parameters, name)}
