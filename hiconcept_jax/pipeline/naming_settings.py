"""Settings under `naming.`."""

import dataclasses

from hiconcept_jax.core.errors import require

KEY_VARIABLE = "HICONCEPT_NAMING_KEY"


@dataclasses.dataclass(frozen=True)
class NamingSettings:
    # An instruction model: a Hub id or a folder, or its name at the endpoint. Empty: no names.
    model: str = ""
    endpoint: str = ""  # An OpenAI-compatible base URL, such as http://localhost:8000/v1.

    def __post_init__(self) -> None:
        if not self.endpoint:
            return
        require(
            self.endpoint.startswith(("http://", "https://")),
            "naming.endpoint must start with http:// or https://.",
        )
        # Settings are saved in the run directory, which people share.
        require(
            "@" not in self.endpoint.split("/")[2],
            f"naming.endpoint must hold no password. Put the key in ${KEY_VARIABLE}.",
        )
