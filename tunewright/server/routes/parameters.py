"""Parameters that several routes take."""

from __future__ import annotations

from typing import Annotated

from fastapi import Header, Path, Query

from tunewright.protocol.common import KEY_PATTERN, MAX_ID, TARGET_PATTERN

Id = Annotated[int, Path(ge=0, le=MAX_ID, examples=[1])]
Cursor = Annotated[str | None, Query(pattern=r"^[0-9]{1,18}$", description="The `next` of the page before.")]
Limit = Annotated[int, Query(ge=1, le=1000, description="The most items on a page.")]
Points = Annotated[int, Query(ge=2, le=5000, description="The most points. More are thinned.")]
Words = Annotated[str | None, Query(alias="q", max_length=200, description="Words that must all occur.")]
TargetKey = Annotated[str | None, Query(pattern=TARGET_PATTERN, description="A target's key.")]
WorkloadKey = Annotated[str | None, Query(pattern=KEY_PATTERN, description="A workload's key.")]
JobId = Annotated[int | None, Query(ge=0, le=MAX_ID)]
IdempotencyKey = Annotated[
    str | None,
    Header(min_length=1, max_length=255, description="A request that is sent again under one key makes no second job."),
]
