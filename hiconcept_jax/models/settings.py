"""Settings under `model.` and `finetune.`."""

import dataclasses
import functools
import math

from hiconcept_jax.base.errors import UserError, require, require_between, require_choice

LAST_LAYER = -1
PLACEHOLDER, LABELS = "{text}", "{labels}"
PROTOCOLS = ("chat", "tei", "vllm")
OTHER = "Other"  # The class of all tokens but the label words.
OUTPUTS = ("softmax", "one_logit", "multi_label", "regression")


@dataclasses.dataclass(frozen=True)
class ModelSettings:
    name: str = ""  # A Hub id, a folder, or a server's URL.
    revision: str = ""  # A commit, branch or tag of that Hub id. Empty: the cached one, or main.
    # -1: the vector that feeds the last linear layer. n >= 0: token states after n blocks.
    layer: int = LAST_LAYER
    max_length: int = 0  # In tokens. 0: the model's or the pipeline's own limit.
    # The probability from which a two-class or multi-label model says yes. -1: its own rule.
    threshold: float = -1.0
    # What the logits mean, where config.json doesn't say. Empty, or one of `OUTPUTS`.
    output: str = ""
    dtype: str = "float32"
    batch_tokens: int = 0  # In a batch, for each device. 0: as many as suit the device.
    trust_remote_code: bool = False  # Lets a model or its tokenizer run the code that it brings.
    # For generative models. Each text goes in the place of {text}; other braces are literal.
    prompt: str = ""
    label_words: tuple[str, ...] = ()  # The answers that stand for classes.
    class_names: tuple[str, ...] = ()  # One for each label word. Empty: the words themselves.
    label_bias: tuple[str, ...] = ()  # Numbers that are added to the label words' logits.
    # The classes of a zero-shot, chat or served model. The last two settings serve them too.
    labels: tuple[str, ...] = ()
    hypothesis: str = ""  # Of a zero-shot model, with {} for the label. Empty: transformers' own.
    instruction: str = ""  # For a chat model, with {text} and perhaps {labels}. Empty: our own.
    served_name: str = ""  # The model's name at the server. Empty: its only one.
    protocol: str = ""  # The server's route: one of `PROTOCOLS`. Empty: chat.
    concurrency: int = 8  # The requests that are sent to it at once.

    def __post_init__(self) -> None:
        require(self.layer >= LAST_LAYER, f"model.layer must be -1 or more, not {self.layer}.")
        require(
            self.max_length == 0 or self.max_length >= 4,
            f"model.max_length must be 4 or more, or 0 for the model's own, not {self.max_length}.",
        )
        require(
            self.threshold == -1 or 0 < self.threshold < 1,
            f"model.threshold must lie between 0 and 1, not {self.threshold}.",
        )
        require_between("model.", self, 0, math.inf, "batch_tokens")
        if self.output:
            require_choice("model.output", self.output, OUTPUTS)
        require_choice("model.dtype", self.dtype, ("float32", "bfloat16"))
        require(
            not self.prompt or self.prompt.count(PLACEHOLDER) == 1,
            f"model.prompt must hold {PLACEHOLDER} exactly once, where each text goes.",
        )
        self._check_question()
        answers = self.labels or self.label_words
        setting = "model.labels" if self.labels else "model.label_words"
        require(
            len(self.class_names) in (0, len(answers)),
            f"model.class_names must give one name for each of {setting}.",
        )
        require(
            all(word.strip() for word in (*self.label_words, *self.class_names)),
            "model.label_words and model.class_names must not hold an empty entry.",
        )
        require(
            len(self.label_bias) in (0, len(answers))
            and all(map(math.isfinite, self.label_offsets)),
            f"model.label_bias must give one finite number for each of {setting}.",
        )
        names = [name.casefold() for name in (*(self.class_names or self.label_words), OTHER)]
        require(
            self.labels or len(set(names)) == len(names),
            f"The classes need different names, and {OTHER!r} is kept for the rest of the "
            "vocabulary. Change model.label_words, or set model.class_names.",
        )

    def _check_question(self) -> None:
        require_choice("model.protocol", self.route, PROTOCOLS)
        require_between("model.", self, 1, 256, "concurrency")
        for names in filter(None, (self.labels, self.class_names * bool(self.labels))):
            distinct = {name.strip().casefold() for name in names} - {""}
            require(
                len(distinct) == len(names) > 1,
                f"Give two or more different labels, as in --labels=yes,no, not {list(names)}.",
            )
        require(
            not (self.labels and (self.prompt or self.label_words)),
            "model.labels goes with model.instruction, and model.label_words with model.prompt. "
            "Use one of the two ways.",
        )
        require(
            not self.instruction or self.instruction.count(PLACEHOLDER) == 1,
            f"model.instruction must hold {PLACEHOLDER} exactly once, where each text goes.",
        )
        require(
            self.labels or not self.instruction,
            "model.instruction needs the answers that stand for classes. Set --labels.",
        )
        require(
            not self.hypothesis or self.hypothesis.count("{}") == 1,
            "model.hypothesis must hold {} exactly once, as in 'This text is about {}.'",
        )
        if self.is_served:
            require_plain_url("model.name", self.name)

    @property
    def route(self) -> str:
        return self.protocol or PROTOCOLS[0]

    @property
    def is_served(self) -> bool:
        return self.name.startswith(("http://", "https://"))

    @property
    def label_offsets(self) -> tuple[float, ...]:
        try:
            return tuple(map(float, self.label_bias))
        except ValueError as error:
            raise UserError(f"model.label_bias must hold numbers: {error}.") from error


def require_plain_url(setting: str, url: str, key: str = "HICONCEPT_API_KEY") -> None:
    """Settings are saved in the run directory, which people share."""
    require(
        "@" not in url.split("/")[2] and "?" not in url,
        f"{setting} must hold no password and no query. Put the key in ${key}.",
    )


@dataclasses.dataclass(frozen=True)
class Sizes:
    """The shape of a network trained from scratch. Each architecture reads the fields it needs."""

    width: int = 200  # Of a token state; a CNN's channels.
    depth: int = 6  # Blocks, or convolutions.
    hidden_width: int = 200
    heads: int = 2
    vocabulary: int = 20_000  # At most this many words, the most frequent in the train split.
    first_kernel: int = 5
    kernel: int = 5  # Of the later convolutions.
    pool: int = 2
    canvas: int = 32  # A toy picture's side, in pixels.

    def __post_init__(self) -> None:
        require_between("finetune.sizes.", self, 1, math.inf, *vars(self))


@dataclasses.dataclass(frozen=True)
class FinetuneSettings:
    base: str = ""  # A pretrained model's Hub id or folder.
    architecture: str = ""  # In place of a base: the network to train from scratch.
    multi_label: bool = False  # Whether a new head may give a text several classes.
    # Apart from `seed`, so that runs with different seeds explain the same classifier.
    seed: int = 0
    max_rows: int = 0  # Over all splits. 0: as data.max_rows.
    epochs: float = 3.0
    batch_size: int = 32
    learning_rate: float = 1e-4
    warmup_share: float = 0.1  # Of all steps.
    final_rate_share: float = 0.0  # The rate falls linearly to this share of itself.
    clip_norm: float = 1.0  # 0: no clipping.
    dropout: float = 0.1  # On the states that enter the first block.
    sizes: Sizes = dataclasses.field(default_factory=Sizes)

    def __post_init__(self) -> None:
        require(
            not (self.base and self.architecture),
            "finetune.base and finetune.architecture are both set. Empty one of them.",
        )
        between = functools.partial(require_between, "finetune.", self)
        between(0, 2**31 - 1, "seed")
        between(0, math.inf, "max_rows", "clip_norm")
        between(1, math.inf, "batch_size")
        between(0, 1, "warmup_share", "final_rate_share", "dropout")
        for name in ("epochs", "learning_rate"):
            require(getattr(self, name) > 0, f"finetune.{name} must be above 0.")
        for name in ("warmup_share", "dropout"):
            require(getattr(self, name) < 1, f"finetune.{name} must be below 1.")
