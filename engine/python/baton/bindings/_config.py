"""GptManager's settings. They can be pickled and compared. The enums' numbers are the library's."""

from dataclasses import KW_ONLY, dataclass, field
from enum import IntEnum

from baton.bindings.executor import CapacitySchedulerPolicy, DecodingConfig, PeftCacheConfig, SchedulerConfig
from baton.bindings.executor import DecodingMode as DecodingMode

SchedulerPolicy = CapacitySchedulerPolicy
PeftCacheManagerConfig = PeftCacheConfig


class TrtGptModelType(IntEnum):
    """V1 ends a batch before the next begins. With InflightFusedBatching, prompts share steps with tokens."""

    V1 = 0
    InflightBatching = 1
    InflightFusedBatching = 2


@dataclass(slots=True)
class KvCacheConfig:
    """The cache takes `free_gpu_memory_fraction` (0.9) of the memory that is free after loading, but
    holds at most `max_tokens`. A window shorter than the context, and sink tokens, are refused."""

    max_tokens: int | None = None
    max_attention_window: int | None = None
    sink_token_length: int | None = None
    free_gpu_memory_fraction: float | None = None
    enable_block_reuse: bool = False


@dataclass(slots=True)
class TrtGptModelOptionalParams:
    """Of these, `kv_cache_config`, `device_ids`, `max_beam_width` and `scheduler_config` have an effect.

    `flags` is baton's own: any of `baton serve`, such as ["--dtype=float32", "-tp", "2"]. They win.
    """

    kv_cache_config: KvCacheConfig = field(default_factory=KvCacheConfig)
    enable_trt_overlap: bool = False
    device_ids: list[int] | None = None
    normalize_log_probs: bool = True
    enable_chunked_context: bool = False
    peft_cache_manager_config: PeftCacheManagerConfig = field(default_factory=PeftCacheManagerConfig)
    _: KW_ONLY
    decoding_mode: DecodingMode | None = None
    decoding_config: DecodingConfig = field(default_factory=DecodingConfig)
    gpu_weights_percent: float = 1.0
    max_beam_width: int | None = None
    scheduler_config: SchedulerConfig = field(default_factory=SchedulerConfig)
    flags: list[str] = field(default_factory=list)
