"""Reads what format 1 stored as format 2. It works in memory, and changes no file."""

from typing import Any

from hiconcept_jax.app.identity import PHRASES, TEXT_EDITS, identity
from hiconcept_jax.app.settings import Settings, flatten, nest
from hiconcept_jax.base import files
from hiconcept_jax.trials.effects import VERDICTS

# The settings that a file of format 1 may lack, with the values that it then ran with.
_IMPLIED: dict[str, Any] = {
    "data.split_column": "none",
    "data.fallback_encoding": "cp1252",
    "model.revision": "",
    "model.threshold": -1.0,
    "model.output": "",
    "model.label_bias": (),
    "model.batch_tokens": 0,
    "model.labels": (),
    "model.hypothesis": "",
    "model.instruction": "",
    "model.served_name": "",
    "model.protocol": "",
    "model.concurrency": 8,
    "concepts.head_share": 0.0,
    "concepts.blend_share": 0.0,
    "concepts.tempered": False,
    "concepts.direction_rate": 1.0,
    "concepts.classif_sae_active": 10,
    "concepts.classif_sae_rate": 0.2,
    "account.tokens": 0,
    "account.count": 0,
    "account.layer": -1,
    "account.seed": 0,
    "account.unit": "",
    "account.encoder": "",
    "audit.budget": 0,
    "audit.calls": 5000,
    "audit.rows": 10_000,
    "audit.word_lists": "",
}
_REMOVED = {"concepts.impact_weight": 0.01, "concepts.distinctness_weight": 0.05}


def migrated(document: dict[str, Any]) -> dict[str, Any]:
    """Writes out all that a run, an audit, a comparison or a fine-tuning ran with."""
    if document["format_version"] > 1 or not isinstance(document.get("settings"), dict):
        return document
    values = _IMPLIED | flatten(document["settings"])
    values["data.split_column"] = values["data.split_column"] or "none"
    kept = {key: value for key, value in values.items() if key not in _REMOVED}
    return document | {"format_version": 2, "settings": nest(kept)}


def migrated_account(document: dict[str, Any]) -> dict[str, Any]:
    """Gives each word concept a title, and the status of its verdict if it has one."""
    by_verdict = {verdict: status for status, verdict in VERDICTS.items()}

    def titled(concept: dict[str, Any]) -> dict[str, Any]:
        return {"title": ", ".join(concept.get("keywords", ())[:3])} | concept

    def completed(concept: dict[str, Any]) -> dict[str, Any]:
        tested = concept.get("removal", {}).get("texts")
        status = by_verdict.get(concept.get("verdict", ""), "undecided" if tested else "not_tested")
        return {"status": status} | titled(concept)

    def with_titles(text: dict[str, Any]) -> dict[str, Any]:
        return text | {"concepts": list(map(titled, text.get("concepts", ())))}

    return document | {
        "concepts": list(map(completed, document.get("concepts", ()))),
        "examples": list(map(with_titles, document.get("examples", ()))),
    }


def migrated_audit(document: dict[str, Any]) -> dict[str, Any]:
    """Gives each check a status. Format 1 ruled nothing out, so what it missed is undecided."""
    document = migrated_account(document)
    if document["format_version"] > 1:
        return document
    findings = document.get("findings", ())

    def status(check: dict[str, str]) -> str:
        if check["outcome"].startswith("Not tested"):
            return "not_tested"
        own = (found for found in findings if found["kind"] == check["kind"])
        named = any(check["kind"] != "sensitivity" or f["title"] == check["outcome"] for f in own)
        return "found" if named else "undecided"

    return document | {"checks": [c | {"status": status(c)} for c in document.get("checks", ())]}


def former_cell_names(
    settings: Settings, fingerprint: str, pairs: str | None, record: dict[str, Any]
) -> list[str]:
    """Returns the hashes under which format 1 may have kept a comparison's cell.

    `pairs` is the hash of the cell's pairs, and `record` is the comparison's own, as it is stored.
    """
    stored, data = flatten(record.get("settings", {})), settings.data
    values = identity(settings) | {"data.split_column": data.split_column or "none"}
    run = {key: value for key, value in values.items() if value != _IMPLIED.get(key)}
    run |= {key: stored.get(key, default) for key, default in _REMOVED.items()}
    verify = identity(settings, TEXT_EDITS)
    edits: list[Any] = [verify | {"pairs": pairs}]
    # Under this older name, every cell was tested with the first cell's dead_below.
    edits += [verify] * ("dead_below" not in repr(settings.compare))
    phrases = [identity(settings, PHRASES)] if settings.phrases.method else []
    edits = edits if settings.scores.text_edits else [None]
    return [files.digest(run, edit, fingerprint, *phrases) for edit in edits]
