"""A solver's members as values that ``HDFArchive`` can write, and back.

The strings in this module are the keys of the file format. They do not follow the names of classes
and fields, and must not change.
"""

import os
from typing import Any

from ..cthyb.sigma_fit import make_measured_solution
from ..errors import InputError
from ..poles import Poles
from ..problem import ImpurityProblem, ImpuritySolution, Measurement, is_sparse

#: The key that marks a dict as the encoding of another type.
_TYPE_KEY = "mldmft_type"


def encode_value(value: Any) -> Any:
    """Return `value` with each part that an archive cannot hold replaced by a marked dict."""
    match value:
        case None:
            return _encode_record("None")
        case Poles():
            return _encode_record(
                "Poles",
                constant=value.constant,
                energies=value.energies,
                amplitudes=value.amplitudes,
            )
        case ImpurityProblem():
            return _encode_problem(value)
        case ImpuritySolution():
            return _encode_solution(value)
        case dict() if all(isinstance(key, str) and key and "/" not in key for key in value):
            return {key: encode_value(item) for key, item in value.items()}
        case dict():
            return _encode_ordered(value)
        case set():
            return _encode_record("set", items=sorted(value))
        case str() | os.PathLike():
            return str(value)
    if type(value) in (list, tuple):
        return type(value)(map(encode_value, value))
    if is_sparse(value):
        matrix = value.tocoo()
        return _encode_record(
            "sparse",
            values=matrix.data,
            rows=matrix.row.astype("int64"),
            columns=matrix.col.astype("int64"),
            shape=tuple(map(int, matrix.shape)),
        )
    return value


def decode_value(value: Any) -> Any:
    """Return the value that `encode_value` encoded as `value`."""
    if type(value) in (list, tuple):
        return type(value)(map(decode_value, value))
    if not isinstance(value, dict):
        return value
    members = {key: decode_value(item) for key, item in value.items() if key != _TYPE_KEY}
    return _decode_record(value[_TYPE_KEY], members) if _TYPE_KEY in value else members


def _encode_record(type_name: str, **members: Any) -> dict[str, Any]:
    return {_TYPE_KEY: type_name} | {key: encode_value(item) for key, item in members.items()}


def _encode_ordered(mapping: Any) -> dict[str, Any]:
    """Encode a mapping with its order: an archive sorts keys, and block order numbers flavours."""
    return _encode_record("dict", items=list(mapping.items()))


def _encode_problem(problem: ImpurityProblem) -> dict[str, Any]:
    record = _encode_record(
        "ImpurityProblem",
        beta=problem.beta,
        weiss_iw=_encode_ordered(problem.weiss_iw),
        interaction=problem.interaction,
    )
    if problem.correlator is not None:
        record["correlator"] = encode_value(problem.correlator)
    return record


def _encode_solution(solution: ImpuritySolution) -> dict[str, Any]:
    members = {
        "problem": solution.problem,
        "occupations": _encode_ordered(solution.occupations),
        "method": solution.method,
        "error_estimate": solution.error_estimate,
        "density_matrix": solution.raw_density_matrix,
        "bath": solution.bath,
    }
    if solution.correlation is not None:
        members["correlation"] = solution.correlation
    if solution.measured is None:
        return _encode_record("ImpuritySolution", sigma=_encode_ordered(solution.sigma), **members)
    return _encode_record(
        "MeasuredSolution",
        # The fit of a raw solution is recomputed from the measured values when it is read.
        sigma=_encode_ordered({} if solution.is_raw else solution.sigma),
        sigma_iw=_encode_ordered(solution.measured.sigma_iw),
        g_iw=_encode_ordered(solution.measured.g_iw),
        **members,
    )


def _decode_record(type_name: str, members: dict[str, Any]) -> Any:
    match type_name:
        case "None":
            return None
        case "set":
            return set(members["items"])
        case "dict":
            return dict(members["items"])
        case "sparse":
            from scipy.sparse import csr_array

            indices = (members["rows"], members["columns"])
            return csr_array((members["values"], indices), shape=members["shape"])
        case "Poles":
            return Poles(members["constant"], members["energies"], members["amplitudes"])
        case "ImpurityProblem":
            return ImpurityProblem(
                members["beta"],
                members["weiss_iw"],
                members["interaction"],
                members.get("correlator"),
            )
        case "MeasuredSolution" if not members["sigma"]:
            return make_measured_solution(
                members["problem"],
                Measurement(members["sigma_iw"], members["g_iw"]),
                members["occupations"],
                members["error_estimate"],
            )
        case "ImpuritySolution" | "MeasuredSolution":
            measured = None
            if type_name == "MeasuredSolution":
                measured = Measurement(members["sigma_iw"], members["g_iw"], is_post_processed=True)
            return ImpuritySolution(
                members["problem"],
                members["sigma"],
                members["occupations"],
                members["method"],
                members["error_estimate"],
                members["density_matrix"],
                members["bath"],
                correlation=members.get("correlation"),
                measured=measured,
            )
    raise InputError(
        f"The archive contains a record of the unknown type {type_name!r}: upgrade triqs_mldmft."
    )
