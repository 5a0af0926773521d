"""``mldmft database`` and ``mldmft train``."""

from argparse import Namespace

from ..database.building import build_database
from ..database.sampling import grid_problems, random_problems
from ..database.storage import Database, merge_databases
from ..errors import InputError
from .options import make_one_band_lattices
from .output import check_output
from .report import Report


def build_records(arguments: Namespace) -> Report:
    """Solve a grid or a random sample of problems, and add them to the database."""
    parameters = {
        name: values
        for name in ("beta", "U", "mu", "density")
        if (values := getattr(arguments, name))
    }
    if arguments.random is None:
        problems = grid_problems(make_one_band_lattices(arguments), **parameters)
    else:
        ranges = {
            name: values[0] if len(values) == 1 else values for name, values in parameters.items()
        }
        problems = random_problems(
            arguments.random, make_one_band_lattices(arguments), **ranges, seed=arguments.seed
        )
    database = build_database(
        arguments.database, problems, method=arguments.method, workers=arguments.workers
    )
    return database.summary()


def add_record(arguments: Namespace) -> Report:
    """Add a user's converged run to the database."""
    from ..database.runs import add_run

    model = {"lattice": make_one_band_lattices(arguments)[0], "U": arguments.U, "mu": arguments.mu}
    run = add_run(arguments.database, arguments.archive, **model, key=arguments.key)
    added = {
        name: getattr(run, name) for name in ("phase", "density", "converged", "error_estimate")
    }
    return {"added": added} | Database(arguments.database).summary()


def merge_records(arguments: Namespace) -> Report:
    """Add the records of other databases."""
    return merge_databases(arguments.database, *arguments.sources).summary()


def train_model(arguments: Namespace) -> Report:
    """Train a model, and report its validation scores."""
    from ..database.training import train_impurity_model, train_lattice_model
    from ..predictor.model import Settings

    check_output(arguments)
    if arguments.kind == "lattice":
        settings = Settings.paper() if arguments.paper else Settings()
        return train_lattice_model(
            arguments.database, arguments.output, settings=settings, seed=arguments.seed
        )
    if arguments.paper:
        raise InputError("--paper is for a lattice model: omit it, or omit --kind impurity.")
    return train_impurity_model(arguments.database, arguments.output, seed=arguments.seed)
