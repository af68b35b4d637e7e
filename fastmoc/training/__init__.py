"""From labelled rows to fitted labels: solving, mining, profiling and searching."""
