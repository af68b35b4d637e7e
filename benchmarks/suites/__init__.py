"""One module a suite, each with `run(options) -> list[Table]`."""
