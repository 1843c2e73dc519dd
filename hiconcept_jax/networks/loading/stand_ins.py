"""Builds the networks that may run in the place of a user's object. Its rows then choose one."""

import contextlib
import dataclasses
import functools
import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.special import logsumexp

from hiconcept_jax.base import hashing
from hiconcept_jax.base.errors import UserError
from hiconcept_jax.core.heads import LinearHead
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.called import CalledClassifier
from hiconcept_jax.models.pretrained import PretrainedClassifier, logits_in
from hiconcept_jax.models.setfit import SetFitClassifier
from hiconcept_jax.models.settings import LAST_LAYER, ModelSettings
from hiconcept_jax.networks.families.table import FAMILIES
from hiconcept_jax.networks.forward import activations_of
from hiconcept_jax.networks.loading.config import has_classification_head, with_output
from hiconcept_jax.networks.loading.dispatch import in_flax
from hiconcept_jax.networks.loading.live import LiveModel
from hiconcept_jax.networks.network import PROBE_TEXTS, Network
from hiconcept_jax.networks.observed import ObservedNetwork
from hiconcept_jax.networks.ported import PromptedClassifier
from hiconcept_jax.networks.pytorch.adapter import LiveTorchClassifier

_BFLOAT16_ROUNDING = 5e-2


def with_stand_ins(owner: CalledClassifier, settings: ModelSettings) -> CalledClassifier:
    """Takes a SetFit model or one of transformers. It writes nothing, and changes no object."""
    if isinstance(owner, SetFitClassifier):
        owner.stand_ins = list(_for_setfit(owner))
        return owner
    assert isinstance(owner, PretrainedClassifier)
    live = LiveModel(owner.module, owner.tokenizer, owner.problem_type)
    family = FAMILIES.get(live.config.get("model_type", ""))
    generates = family and family.generates and not has_classification_head(live.config)
    own = dataclasses.replace(settings, max_length=owner.max_length)
    if live.is_stock and (settings.prompt or generates):
        bare: Network = _ported(live, own)
        assert isinstance(bare, PromptedClassifier)
        owner = _PromptedModel(owner, bare, settings)
        owner.stand_ins = [bare]
    else:
        live.config = with_output(live.name, live.config, settings.output)
        bare = LiveTorchClassifier(live, own)
        owner.stand_ins = list(_for_pretrained(owner, bare, live, own))
    owner.take_after(bare.output, bare.class_names, bare.max_length)
    return owner


def _for_pretrained(
    owner: PretrainedClassifier, bare: LiveTorchClassifier, live: LiveModel, settings: ModelSettings
) -> Iterator[Network]:
    if not owner.has_own_code:
        # On an accelerator it stays where it is: JAX may have none.
        if live.is_stock and live.module.device.type == "cpu":
            with contextlib.suppress(UserError):
                yield _ported(live, settings)
        yield bare
    if bare.can(Ability.SPLIT) and isinstance(head := bare.psi(LAST_LAYER), LinearHead):

        def encode(texts: list[str]) -> Float[np.ndarray, "n D"]:
            calls = (functools.partial(owner.predict, [text]) for text in texts)
            return np.concatenate(list(map(bare.model.vectors_during, calls)))

        def encode_words(words: list[str]) -> Float[np.ndarray, "W D"]:
            return np.concatenate(list(activations_of(bare, LAST_LAYER, words).vectors()))

        observed = ObservedNetwork(owner, head, encode, encode_words)
        observed.rounding = bare.rounding
        yield observed


def _ported(live: LiveModel, settings: ModelSettings) -> Network:
    network = in_flax(live, settings, None)
    network.phi(LAST_LAYER)  # This loads the weights, which may not fit a second time.
    network.rounding = _BFLOAT16_ROUNDING * (settings.dtype != "float32" or live.is_rounded)
    return network


def _for_setfit(owner: SetFitClassifier) -> Iterator[Network]:
    if not (layer := owner.linear_head()):
        return
    head = LinearHead(*layer, "multi_label" if owner.model.multi_target_strategy else None)

    def content() -> str:
        arrays = [t.float().cpu().numpy() for t in owner.model.model_body.state_dict().values()]
        arrays += [np.asarray(head.weight), np.asarray(head.bias)]
        digests = [hashlib.sha256(np.ascontiguousarray(array).data).hexdigest() for array in arrays]
        behaviour = owner.encode(list(PROBE_TEXTS)).round(3).tolist()
        return hashing.fingerprint([], None, digests, behaviour)

    yield ObservedNetwork(owner, head, owner.encode, owner.encode, content)


class _PromptedModel(PretrainedClassifier):
    """The user's generative model, asked for its next token after the port's prompt."""

    def __init__(
        self, owner: PretrainedClassifier, port: PromptedClassifier, settings: ModelSettings
    ) -> None:
        super().__init__(owner.module, owner.tokenizer, owner.given_names, settings)
        self._prompt, self._words = port.tokenizer, list(port.label_tokens)

    def _logits(self, text: str) -> Any:
        import torch

        ids, config = [*self._prompt.prefix, *self._prompt([text]).ids[0]], self.module.config
        inputs = {"input_ids": ids}
        if config.is_encoder_decoder:
            inputs["decoder_input_ids"] = [config.decoder_start_token_id or config.pad_token_id]
        tensors = {
            k: torch.tensor([x], device=self.module.device).long() for k, x in inputs.items()
        }
        logits = logits_in(self.module(**tensors))[0, -1].float().cpu().numpy()
        words = logits[self._words] + (self._settings.label_offsets or 0)
        return torch.tensor([[*words, logsumexp(np.delete(logits, self._words))]])
