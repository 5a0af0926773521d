"""`import_required` advises an installation only where the package is missing."""

import pytest

from triqs_mldmft.errors import MissingPackageError, import_required


def test_missing_package_gets_the_install_command():
    with pytest.raises(MissingPackageError, match="Plotting needs absent, which is not installed"):
        import_required("absent.module", "Plotting")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("raise ImportError('libmpi.so.40: cannot open')", "libmpi.so.40"),
        ("import absent_dependency", "absent_dependency"),
    ],
)
def test_broken_package_gets_the_cause_and_no_install_command(source, cause, tmp_path, monkeypatch):
    (tmp_path / "broken.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(MissingPackageError, match=f"is installed, but .*{cause}") as failure:
        import_required("broken", "Plotting")
    assert "conda install" not in str(failure.value)
