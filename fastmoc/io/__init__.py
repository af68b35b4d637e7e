"""Files: svmlight data, saved models and the export to LIBLINEAR."""
