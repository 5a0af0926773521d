"""Continued blocks as values that ``HDFArchive`` can write, and back.

The strings in this module are the keys of the file format. They do not follow the names of classes
and fields, and must not change.
"""

from typing import Any

from ..continuation.estimate import BlockEstimate, Estimate, SpectralEnsemble


def encode_blocks(blocks: dict[str, BlockEstimate]) -> list[dict[str, Any]]:
    """Return one record for each block. A list keeps their order, which an archive's dict loses."""
    records = []
    for name, block in blocks.items():
        record = {
            "name": name,
            "rotation": block.rotation,
            "orbitals": list(map(_encode_estimate, block.orbitals)),
        }
        if block.matrix is not None:
            record["matrix"] = _encode_ensemble(block.matrix)
        records.append(record)
    return records


def decode_blocks(records: list[dict[str, Any]]) -> dict[str, BlockEstimate]:
    """Return the blocks that `encode_blocks` encoded as `records`."""
    return {
        record["name"]: BlockEstimate(
            list(map(_decode_estimate, record["orbitals"])),
            record["rotation"],
            SpectralEnsemble(*_decode_arrays(record["matrix"])) if "matrix" in record else None,
        )
        for record in records
    }


def _encode_ensemble(ensemble: SpectralEnsemble) -> dict[str, Any]:
    return {"points": ensemble.points, "constants": ensemble.constants, "weights": ensemble.weights}


def _decode_arrays(record: dict[str, Any]) -> tuple[Any, Any, Any]:
    return record["points"], record["constants"], record["weights"]


def _encode_estimate(estimate: Estimate) -> dict[str, Any]:
    record = _encode_ensemble(estimate)
    record |= {"beta": estimate.beta, "values": estimate.values, "error": estimate.error}
    if estimate.tail_start is not None:
        record["tail_start"] = estimate.tail_start
    return record


def _decode_estimate(record: dict[str, Any]) -> Estimate:
    return Estimate(
        *_decode_arrays(record),
        record["beta"],
        record["values"],
        record["error"],
        record.get("tail_start"),
    )
