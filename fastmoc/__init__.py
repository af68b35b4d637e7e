"""Find rare classes in large sparse data, from the moments of the negatives."""

import lazy_loader

from fastmoc.records import old_pickles

__version__ = "0.4.0"

# The names in __init__.pyi load on first use, so `fastmoc --help` needs no Numba or scikit-learn.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
# A star import leaves out the modules, since one of them needs Matplotlib.
__all__ = [name for name in _names if name not in ("datasets", "evidence", "metrics", "plotting")]

old_pickles.install()
