"""The Executor's settings. They can be pickled and compared. The enums' numbers are the library's."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from enum import IntEnum

from baton.bindings._tensors import LogitsPostProcessor


class ModelType(IntEnum):
    """There are no encoders."""

    DECODER_ONLY = 0


class BatchingType(IntEnum):
    """STATIC ends a batch before the next begins."""

    STATIC = 0
    INFLIGHT = 1


class CapacitySchedulerPolicy(IntEnum):
    """MAX_UTILIZATION starts all that fit now, and may pause one. The other starts only what can finish."""

    MAX_UTILIZATION = 0
    GUARANTEED_NO_EVICT = 1


SchedulerPolicy = CapacitySchedulerPolicy


class ContextChunkingPolicy(IntEnum):
    """It has no effect: long prompts are always computed in chunks, the oldest first."""

    FIRST_COME_FIRST_SERVED = 0
    EQUAL_PROGRESS = 1


class CommunicationType(IntEnum):
    """It has no effect."""

    MPI = 0


class CommunicationMode(IntEnum):
    """Under mpirun: all ranks share one model, and rank 0 is the LEADER; or each process has its own."""

    LEADER = 0
    ORCHESTRATOR = 1


class DecodingMode(IntEnum):
    """It has no effect: each request's own settings decide."""

    NONE = 0
    TOP_K = 1
    TOP_P = 2
    BEAM_SEARCH = 3
    TOP_K_TOP_P = 5


@dataclass(slots=True)
class DecodingConfig:
    """It has no effect."""

    decoding_mode: DecodingMode | None = None


@dataclass(frozen=True, init=False)
class SchedulerConfig:
    """No policy changes a token. `policy` is the older name of `capacity_scheduler_policy`."""

    capacity_scheduler_policy: CapacitySchedulerPolicy
    context_chunking_policy: ContextChunkingPolicy | None

    def __init__(
        self,
        capacity_scheduler_policy: CapacitySchedulerPolicy = CapacitySchedulerPolicy.GUARANTEED_NO_EVICT,
        context_chunking_policy: ContextChunkingPolicy | None = None,
        *,
        policy: CapacitySchedulerPolicy | None = None,
    ) -> None:
        chosen = CapacitySchedulerPolicy(capacity_scheduler_policy if policy is None else policy)
        vars(self).update(capacity_scheduler_policy=chosen, context_chunking_policy=context_chunking_policy)

    @property
    def policy(self) -> CapacitySchedulerPolicy:
        """The same as `capacity_scheduler_policy`."""
        return self.capacity_scheduler_policy


@dataclass(slots=True)
class KvCacheConfig:
    """As baton.bindings.KvCacheConfig. `host_cache_size` is in bytes, for blocks that a GPU evicts."""

    enable_block_reuse: bool = False
    max_tokens: int | None = None
    max_attention_window: int | None = None
    sink_token_length: int | None = None
    free_gpu_memory_fraction: float | None = None
    host_cache_size: int | None = None
    onboard_blocks: bool = True


@dataclass(slots=True)
class OrchestratorConfig:
    """It has no effect: the workers always run the package's own program."""

    is_orchestrator: bool = True
    worker_executable_path: str = ""


@dataclass(slots=True)
class ParallelConfig:
    """`device_ids` has each rank's GPU. All ranks take part, so `participant_ids` is refused."""

    communication_type: CommunicationType = CommunicationType.MPI
    communication_mode: CommunicationMode = CommunicationMode.LEADER
    device_ids: list[int] | None = None
    participant_ids: list[int] | None = None
    orchestrator_config: OrchestratorConfig | None = None


@dataclass(slots=True)
class PeftCacheConfig:
    """It has no effect, since there is no LoRA."""

    num_host_module_layer: int = 0
    num_device_module_layer: int = 0
    optimal_adapter_size: int = 8
    max_adapter_size: int = 64
    num_put_workers: int = 1
    num_ensure_workers: int = 1
    num_copy_streams: int = 1
    max_pages_per_block_host: int = 24
    max_pages_per_block_device: int = 8
    device_cache_percent: float | None = None
    host_cache_size: int | None = None


@dataclass(slots=True)
class ExecutorConfig:
    """`enable_chunked_context` and `normalize_log_probs` have no effect, and `medusa_choices` is refused.

    `flags` is baton's own: any of `baton serve`, such as ["--dtype=float32", "-tp", "2"]. They win.
    """

    max_beam_width: int = 1
    scheduler_config: SchedulerConfig = field(default_factory=SchedulerConfig)
    kv_cache_config: KvCacheConfig = field(default_factory=KvCacheConfig)
    enable_chunked_context: bool = False
    normalize_log_probs: bool = True
    iter_stats_max_iterations: int = 1000
    request_stats_max_iterations: int = 0
    batching_type: BatchingType = BatchingType.INFLIGHT
    parallel_config: ParallelConfig | None = None
    peft_cache_config: PeftCacheConfig = field(default_factory=PeftCacheConfig)
    logits_post_processor_map: Mapping[str, LogitsPostProcessor] | None = None
    medusa_choices: list[list[int]] | None = None
    decoding_mode: DecodingMode | None = None
    _: KW_ONLY
    decoding_config: DecodingConfig | None = None
    flags: list[str] = field(default_factory=list)
