"""`Picklable`, which makes a pickle hold plain data and name only public classes.

Such a pickle does not depend on the layout of this package, and skops can store it.
"""

import sys
from typing import Any, ClassVar

from fastmoc.records import old_pickles
from fastmoc.records.fields import VERSION, Context, Table

# The key under which a pickle's state has the record of the saved fields.
RECORD = "_record"


class Picklable:
    """The fields in the table `_fields` become a record. Any other attribute stays as it is."""

    _fields: ClassVar[Table | None] = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("fastmoc.") and cls.__name__ in sys.modules["fastmoc"].__all__:
            cls.__module__ = "fastmoc"

    def __getstate__(self) -> dict[str, Any]:
        return self._pickled(super().__getstate__())

    def _pickled(self, state: Any) -> dict[str, Any]:
        if self._fields is None:
            return state
        if hasattr(self, "__sklearn_is_fitted__") and not self.__sklearn_is_fitted__():
            return state
        record = self._fields.write(state, Context("pickle")) | {"version": VERSION}
        saved = {"_cache", *(field.attribute.partition(".")[0] for field in self._fields.fields)}
        return {name: state[name] for name in state if name not in saved} | {RECORD: record}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A user's subclass extends one of our public classes.
        kind = next(base for base in type(self).__mro__ if base.__module__ == "fastmoc")
        state = dict(state)
        record = state.pop(RECORD, None)
        if not record:
            record = old_pickles.upgrade(state)
        if record is not None and self._fields is not None:
            if record["version"] > VERSION:
                raise ValueError(f"A newer fastmoc pickled this {kind.__name__}. Upgrade fastmoc.")
            state |= self._fields.read(record, Context("pickle"))
        # A parameter that was added since takes its default.
        defaults = kind.__init__.__kwdefaults__  # type: ignore[misc]
        if defaults is not None:
            state = defaults | state
        # scikit-learn's estimators have a method of their own, which checks its version.
        restore = getattr(super(), "__setstate__", vars(self).update)
        restore(state)
