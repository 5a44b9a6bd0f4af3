"""Schemas that all endpoints share: errors, pagination, text and job status."""

from datetime import datetime
from typing import Annotated, Any, Literal

from ninja import Field, Schema
from ninja.pagination import LimitOffsetPagination

#: PostgreSQL text cannot contain NUL.
Text = Annotated[str, Field(max_length=255, pattern=r"^[^\x00]*$")]


class Problem(Schema):
    detail: str = Field(description="What was wrong, and what to do.")


def add_error_responses(success: dict[int, Any]) -> dict[Any, Any]:
    return {**success, frozenset({400, 401, 403, 404, 409, 422, 429, 507}): Problem}


class Pagination(LimitOffsetPagination):
    class Input(Schema):
        limit: int = Field(50, ge=1, le=500)
        offset: int = Field(0, ge=0, lt=2**31)


class JobBackedSchema(Schema):
    """A resource whose content a background job computes."""

    id: int
    status: Literal["queued", "running", "done", "failed", "cancelled"]
    error: str | None = Field(description="Why it failed.")
    progress: float = Field(description="The share done, from 0 to 1.")
    created_at: datetime

    @staticmethod
    def resolve_error(row: Any) -> str | None:
        return (row.job and row.job.error) or None

    @staticmethod
    def resolve_progress(row: Any) -> float:
        return 1 if row.status == "done" else row.job.progress if row.job else 0
