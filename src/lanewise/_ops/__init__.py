"""The public functions, with their argument checks and shape inference."""

from typing import Any

from lanewise._core.lazy import no_fork
from lanewise._plan import calls


def _call_deferred(*call: Any) -> Any:
    with no_fork:
        from lanewise._chunked import route

    return route.call(*call)


calls.ROUTES["deferred"] = _call_deferred
