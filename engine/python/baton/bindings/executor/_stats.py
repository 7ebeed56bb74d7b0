"""An Executor's statistics. The library writes them as JSON, whose keys are these names in camel case."""

import dataclasses
import json
import re
from dataclasses import dataclass, field
from enum import Enum
from typing import Any


def _camel_case(members: list[tuple[str, Any]]) -> dict[str, Any]:
    return {re.sub("_(.)", lambda match: match[1].upper(), name): value for name, value in members}


def _snake_case(members: dict[str, Any]) -> dict[str, Any]:
    return {re.sub("([A-Z])", r"_\1", name).lower(): value for name, value in members.items()}


@dataclass
class _Stats:
    def to_json_str(self) -> str:
        """One JSON object, with TensorRT-LLM's keys: what the library would write for the present values."""
        return json.dumps(dataclasses.asdict(self, dict_factory=_camel_case), separators=(",", ":"))


@dataclass
class KvCacheStats:
    """Blocks that hold only a reusable prefix count as free."""

    max_num_blocks: int = 0
    free_num_blocks: int = 0
    used_num_blocks: int = 0
    tokens_per_block: int = 0


@dataclass
class InflightBatchingStats:
    """What a step ran, with BatchingType.INFLIGHT."""

    num_scheduled_requests: int = 0
    num_context_requests: int = 0
    num_gen_requests: int = 0
    num_paused_requests: int = 0
    num_ctx_tokens: int = 0
    micro_batch_id: int = 0


@dataclass
class StaticBatchingStats:
    """What a step ran, with BatchingType.STATIC."""

    num_scheduled_requests: int = 0
    num_context_requests: int = 0
    num_ctx_tokens: int = 0
    num_gen_tokens: int = 0
    empty_gen_slots: int = 0


@dataclass
class IterationStats(_Stats):
    """One step of the model. `timestamp` is local time, as %m-%d-%Y %H:%M:%S."""

    timestamp: str = ""
    iter: int = 0
    num_active_requests: int = 0
    max_num_active_requests: int = 0
    kv_cache_stats: KvCacheStats = field(default_factory=KvCacheStats)
    inflight_batching_stats: InflightBatchingStats | None = None
    static_batching_stats: StaticBatchingStats | None = None


class RequestStage(str, Enum):
    """A request counts as QUEUED until its first token, so it is never seen in CONTEXT_IN_PROGRESS."""

    QUEUED = "QUEUED"
    CONTEXT_IN_PROGRESS = "CONTEXT_IN_PROGRESS"
    GENERATION_IN_PROGRESS = "GENERATION_IN_PROGRESS"
    GENERATION_COMPLETE = "GENERATION_COMPLETE"


@dataclass
class RequestStats(_Stats):
    """One request, after a step."""

    id: int = 0
    stage: RequestStage = RequestStage.QUEUED
    num_generated_tokens: int = 0


@dataclass
class RequestStatsPerIteration(_Stats):
    """All active requests, after a step."""

    iter: int = 0
    request_stats: list[RequestStats] = field(default_factory=list)


def read_iteration_stats(text: str) -> IterationStats:
    members = json.loads(text, object_hook=_snake_case)
    for name, kind in [
        ("kv_cache_stats", KvCacheStats),
        ("inflight_batching_stats", InflightBatchingStats),
        ("static_batching_stats", StaticBatchingStats),
    ]:
        if members.get(name):
            members[name] = kind(**members[name])
    return IterationStats(**members)


def read_request_stats(text: str) -> RequestStatsPerIteration:
    members = json.loads(text, object_hook=_snake_case)
    requests = [RequestStats(**it | {"stage": RequestStage(it["stage"])}) for it in members["request_stats"]]
    return RequestStatsPerIteration(members["iter"], requests)
