"""Sharing one list of settings among several methods."""

from collections.abc import Mapping, Sequence
from typing import Any

from rmo_dask.models.methods import method_named
from rmo_dask.models.training import settings_for
from rmo_dask.runtime.errors import InputError, listing, unknown


def settings_by_method(methods: Sequence[str], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Each method's checked settings.

    `forest.trees`, or `trees` in a mapping under `forest`, is for that method alone. A plain key
    goes to each method that has it, unless that method has its own value.
    """
    if settings and not methods:
        raise InputError("Settings apply to a method that is trained here. Add --method.")
    keys = {name: set(method_named(name).fitting().Settings.model_fields) for name in methods}
    shared: dict[str, dict[str, Any]] = {name: {} for name in methods}
    own: dict[str, dict[str, Any]] = {name: {} for name in methods}
    for written, value in _flattened(settings, methods).items():
        method, _, key = written.rpartition(".")
        key = key.replace("-", "_")
        if method and method not in methods:
            raise InputError(
                f'The setting "{written}" is for {method}, but the methods are '
                f"{listing(methods)}. Add it with --method, or correct the name."
            )
        if method:
            own[method][key] = value
            continue
        takers = [name for name in methods if key in keys[name]]
        if not takers:
            raise unknown("setting", key, sorted(set().union(*keys.values())))
        for name in takers:
            shared[name][key] = value
    return {name: settings_for(name, shared[name] | own[name]) for name in methods}


def _flattened(settings: Mapping[str, Any], methods: Sequence[str]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        if name in methods and isinstance(value, Mapping):
            flat |= {f"{name}.{key}": inner for key, inner in value.items()}
        else:
            flat[name] = value
    return flat
