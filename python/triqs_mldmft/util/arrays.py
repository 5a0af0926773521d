"""Names for the array types of the numerical layers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Real = NDArray[np.floating]
Complex = NDArray[np.complexfloating]
Integer = NDArray[np.int64]
#: Real where the problem is real, and complex otherwise.
Matrix = NDArray[Any]

#: A function of frequency, ``{block: (n_freq, n, n)}``; on the Matsubara axis, w_n > 0 only.
Blocks = dict[str, Complex]
