"""How objects are stored in files and pickles. Each class lists its own fields."""
