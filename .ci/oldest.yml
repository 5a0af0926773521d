# The oldest supported version of each dependency, for ./run --oldest. tests/test_project.py
# compares these with the lower bounds in pyproject.toml.
name: triqs_mldmft_oldest
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - triqs=3.2
  - h5py=3.10
  - joblib=1.4
  - matplotlib-base=3.8
  - mpi4py=3.1
  - numba=0.59
  - numpy=1.26
  - scikit-learn=1.4
  - scipy=1.11
  - threadpoolctl=3.2
  - tqdm=4.66
  # Test tools
  - mpich
  - pip
  - pytest
  - pip:
      - setuptools==77.0.*
