"""The public signatures and the command's flags, as plain data."""

import inspect
from operator import attrgetter

import click

import fastmoc
from fastmoc.cli.commands import fastmoc as command_group
from tests.public import INTERNAL

MODULES = ("datasets", "evidence", "metrics", "plotting")


def parameters(function):
    """Each parameter's name, kind and default. A required one has the default None."""
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def signatures():
    """The parameters of each public function, class and method. A property has None."""
    found = {}
    in_modules = [f"{m}.{name}" for m in MODULES for name in getattr(fastmoc, m).__all__]
    for name in (*fastmoc.__all__, *in_modules):
        obj = attrgetter(name)(fastmoc)
        found[name] = parameters(obj)
        for base in reversed(getattr(obj, "__mro__", ())):
            if not base.__module__.startswith("fastmoc"):
                continue
            for member in vars(base):
                if member.startswith("_") or member.endswith("_request"):
                    continue
                if member == "model_" or f"{name}.{member}" in INTERNAL:
                    continue
                if callable(value := getattr(obj, member)) or isinstance(value, property):
                    found[f"{name}.{member}"] = parameters(value) if callable(value) else None
    return found


def _usage(parameter):
    info = parameter.to_info_dict()
    default = info["default"] if isinstance(info["default"], str | int | float) else None
    return {"default": default, "type": info["type"]["param_type"]} | {
        key: info.get(key) for key in ("required", "nargs", "is_flag")
    }


def commands():
    """For each command, its arguments in order and each spelling of its options."""
    found = {}
    for name, command in {"": command_group, **command_group.commands}.items():
        options = [p for p in command.params if isinstance(p, click.Option)]
        found[name] = {
            "arguments": [_usage(p) for p in command.params if p not in options],
            "options": {flag: _usage(p) for p in options for flag in p.opts + p.secondary_opts},
        }
    return found
