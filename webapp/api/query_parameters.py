"""Reject query parameters that an endpoint would otherwise ignore."""

from collections.abc import Callable
from functools import wraps
from typing import Any, get_origin

from django.http import HttpRequest
from pydantic import BaseModel

from classifier_core.errors import PatchlensError

#: The only query parameter of the operations that have a request body.
_WAIT_PARAMETER = "wait"


def reject_unknown_parameters(view: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate an operation whose query parameters are declared in ``Schema`` arguments.

    An ignored filter would return other patients' rows as if they matched it, and an ignored
    ``reference`` in the URL of a POST would detach the case from its specimen.
    """

    @wraps(view)
    def validate_and_call(request: HttpRequest, **arguments: Any) -> Any:
        schemas = [type(value) for value in arguments.values() if isinstance(value, BaseModel)]
        field_names = sorted(name for schema in schemas for name in schema.model_fields)
        list_names = {
            name
            for schema in schemas
            for name, field in schema.model_fields.items()
            if get_origin(field.annotation) is list
        }
        for name, values in request.GET.lists():
            if request.method != "GET":
                if name in field_names and name != _WAIT_PARAMETER:
                    raise PatchlensError(f"Send {name!r} in the request's body, not in the URL.")
            elif name not in field_names:
                raise PatchlensError(
                    f"Unknown query parameter {name!r}. "
                    f"This endpoint accepts: {', '.join(field_names) or 'none'}."
                )
            elif len(values) > 1 and name not in list_names:
                raise PatchlensError(
                    f"Query parameter {name!r} has {len(values)} values. Send one."
                )
        return view(request, **arguments)

    return validate_and_call
