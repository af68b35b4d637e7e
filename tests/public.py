"""Every public class, function and method, by the name under which the manual lists it."""

import inspect
from operator import attrgetter

import fastmoc

# The rest of the package calls these, so they have no underscore.
INTERNAL = {
    f"Background.{name}"
    for name in (
        "check_matches", "from_parts", "cached", "replace", "whitener",
        "effective_dimension", "with_sample_left_out", "counting_rows", "with_total",
    )
}  # fmt: skip
# Users receive these and never construct them.
RESULTS = {"CenteredSVD", "MomentPath"}


def find(name):
    # `available_if` makes a new function at each lookup.
    return (
        inspect.unwrap(found) if inspect.isfunction(found := attrgetter(name)(fastmoc)) else found
    )


def _names():
    modules = ("datasets", "evidence", "metrics", "plotting")
    in_modules = [f"{module}.{name}" for module in modules for name in find(module).__all__]
    for name in [*fastmoc.__all__, *in_modules]:
        yield name
        if inspect.isclass(find(name)):
            for member, method in inspect.getmembers(find(name), inspect.isroutine):
                if not member.startswith("_") and method.__module__.startswith("fastmoc"):
                    yield f"{name}.{member}"


# A method that several classes inherit appears once.
PUBLIC = list({find(name): name for name in _names() if name not in INTERNAL}.values())
