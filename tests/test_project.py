"""Rules for the source tree and the declared dependencies."""

import re
import tomllib
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
MAX_MODULES_PER_DIRECTORY = 14
CONDA_NAMES = {"matplotlib-base": "matplotlib", "tensorflow-cpu": "tensorflow"}


def read_pinned_versions(environment_file):
    pins = re.findall(r"- ([\w-]+)==?(\d+\.\d+)", (ROOT / environment_file).read_text())
    return {CONDA_NAMES.get(name, name): version for name, version in pins}


def test_no_directory_has_too_many_modules():
    modules = (path for name in ("python", "tests", "doc") for path in (ROOT / name).rglob("*.py"))
    counts = Counter(path.parent for path in modules if path.name != "__init__.py")
    assert counts[ROOT / "python/triqs_mldmft"] > 0
    assert not {path: count for path, count in counts.items() if count > MAX_MODULES_PER_DIRECTORY}


def test_every_lower_bound_is_a_version_that_ci_installs():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project = settings["project"]
    requirements = [f"python{project['requires-python']}", *settings["build-system"]["requires"]]
    for group in project["dependencies"], *project["optional-dependencies"].values():
        requirements += group
    installed = read_pinned_versions("environment.yml") | read_pinned_versions(".ci/oldest.yml")
    assert not set(requirements) - {f"{name}>={version}" for name, version in installed.items()}
