"""`Picklable`, which makes a pickle hold plain data and name only public classes.

Such a pickle does not depend on the layout of this package, and skops can store it.
"""

from typing import Any

import fastmoc

# The key under which a pickle's state has the record of the saved fields.
RECORD = "_record"


class Picklable:
    """The fields that `io.tables` lists become a record. Any other attribute stays as it is."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("fastmoc.") and cls.__name__ in fastmoc.__all__:
            cls.__module__ = "fastmoc"

    @classmethod
    def _public_class(cls) -> type:
        """The class of ours that a user's subclass extends."""
        return next((base for base in cls.__mro__ if base.__module__ == "fastmoc"), cls)

    def __getstate__(self) -> dict[str, Any]:
        # The tables import the classes that inherit from this one.
        from fastmoc.io import tables
        from fastmoc.io.fields import Context

        state: Any = super().__getstate__()
        if state.get("sample_size") == 0:
            state = tables.without_raw_rows(state)
        table = tables.PICKLED.get(self._public_class().__name__)
        if table is None or not getattr(self, "__sklearn_is_fitted__", lambda: True)():
            return state
        context = Context("pickle")
        record = table.write(state, context) | {"version": max(context.versions)}
        saved = {"_cache", *(field.attribute.partition(".")[0] for field in table.fields)}
        return {name: state[name] for name in state if name not in saved} | {RECORD: record}

    def __setstate__(self, state: dict[str, Any]) -> None:
        from fastmoc.io import tables
        from fastmoc.io.fields import Context

        kind = self._public_class()
        state = dict(state if RECORD in state else fastmoc._old_pickles.upgrade(state))
        if (record := state.pop(RECORD, None)) is not None:
            if record["version"] > tables.VERSION:
                raise ValueError(f"A newer fastmoc pickled this {kind.__name__}. Upgrade fastmoc.")
            state |= tables.PICKLED[kind.__name__].read(record, Context("pickle"))
        # A parameter that was added since takes its default.
        state = (kind.__init__.__kwdefaults__ or {}) | state  # type: ignore[misc]
        getattr(super(), "__setstate__", vars(self).update)(state)
