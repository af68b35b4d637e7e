"""`python -m fastmoc`."""

from fastmoc.cli import main

if __name__ == "__main__":
    main()
