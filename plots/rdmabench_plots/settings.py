"""A case's settings in few words."""

from collections.abc import Mapping

from . import labels
from .model import Value

# What a reader assumes unless told otherwise. So are 0 and false, except for a size.
_USUAL: dict[str, Value] = {
    "transport": "rc",
    "post_list": 1,
    "qps": 1,
    "threads": 1,
    "sges": 1,
    "wait": "poll",
    "qp_timeout": 14,
    "retry_count": 7,
}


def notable(settings: Mapping[str, Value]) -> str:
    return ", ".join(
        labels.setting(key, value)
        for key, value in settings.items()
        if key.endswith("_bytes") or value != _USUAL.get(key, 0)
    )
