"""``mldmft info``."""

from argparse import Namespace

from ..errors import InputError
from ..util.storage import load_model, read_file_kind
from .report import Report


def describe_file(arguments: Namespace) -> Report:
    """Report a database's summary, a model's metadata or an archive's entries."""
    path = arguments.file
    kind = read_file_kind(path)
    if kind == "database":
        from ..database.storage import Database

        return {"kind": kind} | Database(path).summary()
    if kind is not None:
        return {name: value for name, value in load_model(path).items() if name != "parameters"}
    from ..io import archives, layouts

    with archives.Reader(path) as reader:
        descriptions = {
            entry.key: f"{entry.format} on the {entry.axis} axis" if entry.axis else entry.format
            for entry in reader.entries
        }
        try:
            latest = ", ".join(layouts.find_latest_keys(reader, layouts.assign_roles(reader)))
        except InputError as error:
            latest = str(error)
    entries = {key: description or "data" for key, description in descriptions.items()}
    return {"kind": "archive", "self_energy": latest, "entries": entries}
