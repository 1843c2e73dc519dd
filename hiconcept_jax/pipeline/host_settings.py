"""Settings under `hosts.`."""

import dataclasses

from hiconcept_jax.core.errors import require


@dataclasses.dataclass(frozen=True)
class HostSettings:
    # Never on by default: finding a cluster can query a cloud's metadata server.
    join: bool = False
    coordinator: str = ""  # HOST:PORT of host 0. Empty: JAX asks Slurm or the TPU runtime.
    count: int = 0
    index: int = -1  # -1: $JOB_COMPLETION_INDEX, which Kubernetes sets.

    def __post_init__(self) -> None:
        require(self.join or not self.coordinator, "hosts.coordinator needs hosts.join=true.")
        require(
            bool(self.coordinator) == (self.count > 0),
            "Set hosts.coordinator and hosts.count together, or neither.",
        )
