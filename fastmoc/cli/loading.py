"""`open_rows`: the one place that tells a table from svmlight files."""

from collections.abc import Sequence
from typing import Any

from fastmoc.cli.keeping import Keep
from fastmoc.cli.options import refuse
from fastmoc.cli.rows import Rows, SavedColumns
from fastmoc.cli.svmlight import SvmlightRows
from fastmoc.cli.table_files import form_for
from fastmoc.cli.tables import TableRows

_FOR_SVMLIGHT = ("zero_based", "like", "n_features", "stream", "scheduler")
_FOR_TABLES = ("char_ngrams", "keep", "keep_all")


def open_rows(
    paths: Sequence[str],
    settings: dict[str, Any],
    saved: SavedColumns | None = None,
    keeps_texts: bool = False,
    output: str = "-",
) -> Rows:
    """The rows must suit any `saved` file. The options about them are taken out of `settings`.

    Kept cells come in the form that the file `output` takes.
    """

    def take(names: Sequence[str]) -> dict[str, Any]:
        return {name: settings.pop(name) for name in names if name in settings}

    table = settings.pop("table")
    is_table = bool(table.text) if saved is None else saved.text is not None
    if is_table:
        refuse(settings, _FOR_SVMLIGHT, "is for svmlight files, and DATA is a table. Drop it.")
        keep = Keep(settings.pop("keep", ()), settings.pop("keep_all", False), form_for(output))
        own = take(["char_ngrams", "multilabel"])
        return TableRows(paths, table, saved, keep=keep, keeps_texts=keeps_texts, **own)

    given = {name: value for name, value in vars(table).items() if value not in (None, ())}
    cause = "--text is not given"
    if saved is not None:
        cause = f"{saved.path} holds no vectoriser. Train it on one"
    refuse(given | settings, [*given, *_FOR_TABLES, "explain"], f"is for tables, and {cause}.")
    return SvmlightRows(paths, saved, **take([*_FOR_SVMLIGHT, "multilabel"]))
