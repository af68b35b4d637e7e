"""One module a suite. The first line of its docstring is the question that it answers.

A suite defines:

- `run(options) -> list[Table]`, which measures. With `options.quick` it takes a few seconds.
- `findings(tables) -> str`, if it has something to say on the first page. It gets each table's
  rows by title, and returns a Markdown section in which every figure comes from those rows.
  Another suite's table, if that has been run, is under "suite: title".
- `TIMED = False`, if it reads no clock, so that it may share the machine with another suite.
- `FOLLOWS_DATA = True`, if it takes its corpora from `data.corpora` and so can run on any.
- `PROGRAMS`, if it runs any: each one's Debian package. Without them the suite is skipped.
"""

# The order of running and of reporting. Untimed neighbours run side by side.
ORDER = (
    *("one_label", "many_labels", "cores", "small_models", "updates", "held_out"),
    *("vectorizer", "text", "command_line", "scaling", "limits", "corners"),
    *("quality", "talk", "memory", "promises", "classes", "few_examples", "anomalies"),
    *("review", "kernels", "evidence", "ablation"),
)
