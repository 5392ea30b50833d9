"""Named tuples as JSON documents. Defaults are left out and unknown keys ignored, so fields can be added."""

import json
from collections.abc import Mapping
from typing import Any, TypeVar

T = TypeVar("T")

compact_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode


def dump(value: Any) -> Any:
    """Turn records into objects and other tuples into lists, at any depth."""
    if not isinstance(value, tuple | list):
        return value
    defaults = getattr(value, "_field_defaults", None)
    if defaults is None:
        return [dump(item) for item in value]
    return {
        key: dump(item)
        for key, item in zip(type(value)._fields, value, strict=True)  # type: ignore[union-attr]
        if key not in defaults or item != defaults[key]
    }


def load(record: type[T], document: Mapping[str, Any], **nested: type) -> T:
    """Build the record. `nested` names the record type of each field that holds one, or a list of them."""
    fields = {key: value for key, value in document.items() if key in record._fields}  # type: ignore[attr-defined]
    for key, value in fields.items():
        inner = nested.get(key)
        if isinstance(value, list):
            if inner:
                value = [_load_nested(inner, item) for item in value]
            fields[key] = tuple(value)
        elif inner:
            fields[key] = _load_nested(inner, value)
    return record(**fields)


def load_fitting(record: type[T], document: Mapping[str, Any]) -> T:
    """For a flat record that another host may have written. A value of another type than its default is left out."""
    defaults = record._field_defaults  # type: ignore[attr-defined]
    return load(record, {key: value for key, value in document.items() if type(value) is type(defaults.get(key))})


def _load_nested(record: type, document: Mapping[str, Any]) -> Any:
    """A record that holds others itself has a `load` of its own."""
    return record.load(document) if hasattr(record, "load") else load(record, document)
