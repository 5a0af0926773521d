name: triqs_mldmft
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - triqs=3.3
  - triqs_cthyb=3.3
  - h5py
  - numpy
  - scipy
  - numba
  - scikit-learn
  - joblib
  - keras=3.15
  - tensorflow-cpu=2.19
  - threadpoolctl
  - mpi4py
  - matplotlib-base
  - tqdm
  # Developer tools
  - pip
  - setuptools
  - cmake
  - make
  - pytest
  - pytest-xdist
  - hypothesis
  - ruff
  - mypy
  - sphinx
  - myst-parser
  - furo
  - pip:
      - import-linter
