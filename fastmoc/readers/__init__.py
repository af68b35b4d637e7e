"""Other programs' files as rows: svmlight files and tables."""
