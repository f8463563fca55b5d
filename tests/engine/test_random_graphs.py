import pytest
from random_graphs import check, seeds

from taut.runtime.program import compute


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", seeds(400))
def test_kernels_match_numpy_to_the_bit(seed):
    check(seed, compute)
