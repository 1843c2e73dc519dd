"""Explains new texts: by the concepts of a finished run, or by their words and phrases."""

import dataclasses
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from hiconcept_jax.app.settings import file_layout
from hiconcept_jax.base.errors import UserError, require, require_choice
from hiconcept_jax.base.printing import print_json
from hiconcept_jax.cli.command import CONFIG_HELP, SOURCE_FLAGS, Call, Command
from hiconcept_jax.cli.process import start_jax
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.explain.phrases.methods import PHRASE_METHODS


def _explain(call: Call) -> None:
    """Explains new texts, without refitting. It needs a run, a model or a config."""
    flags = call.flags
    require(
        not (flags.workdir and flags.config)
        and (flags.workdir or flags.config or "model.name" in call.overrides),
        "Give either --workdir, or --model or --config.",
    )
    if flags.data is not None:
        require(flags.input is None, "--data is the same as --input. Give one.")
        flags["input"].value = call.overrides.pop("data.source")
    require((flags.text is None) != (flags.input is None), "Give either --text or --input.")
    page = Path(flags.html).expanduser() if flags.html else None
    require(
        page is None or (page.parent.is_dir() and not page.is_dir()),
        f"--html={page} must name a file in a folder that exists.",
    )
    methods = list(dict.fromkeys(name.strip() for name in (flags.method or "hedge").split(",")))
    for method in methods:
        require_choice("method", method, PHRASE_METHODS)
    require(
        flags.concept is None or (flags.workdir and flags.concept.isdecimal()),
        "--concept takes a concept's id, as in concepts.json, and needs the run's --workdir.",
    )
    start_jax(settings := call.run_settings() if flags.workdir else call.settings())
    layout, overrides = file_layout(call.overrides)
    texts = [flags.text] if flags.input is None else _read_input(call, layout, settings.data)
    if flags.method is None and flags.concept is None and flags.workdir:
        _by_concepts(call._replace(overrides=overrides), texts, page)
    else:
        require(flags.between is None, "--between needs a run's --workdir, and no --method.")
        _by_words(call._replace(overrides=overrides), texts, methods, page)


def _by_concepts(call: Call, texts: list[str], page: Path | None) -> None:
    from hiconcept_jax.app.audit_library import load_audit
    from hiconcept_jax.app.directory import read_header
    from hiconcept_jax.app.library import load_run
    from hiconcept_jax.report.explanation import render_accounts, render_html
    from hiconcept_jax.report.explanation_terminal import print_explanation, print_text_account

    between = call.flags.between and [name.strip() for name in call.flags.between.split(",")]
    ways: dict[str, tuple[Callable[..., Any], ...]] = {
        "train": (load_run, print_explanation, render_html),
        "audit": (load_audit, print_text_account, render_accounts),
    }
    load, show, render = ways[read_header(call.workdir()).command]
    found = load(call.workdir(), call.overrides).explain_all(texts, between)
    _deliver(found, (lambda one: _print_json([one])) if call.flags.json else show, render, page)


def _by_words(call: Call, texts: list[str], methods: list[str], page: Path | None) -> None:
    flags = call.flags
    from hiconcept_jax.app.library import load_explainer
    from hiconcept_jax.report.explanation import render_words
    from hiconcept_jax.report.explanation_terminal import print_side_by_side

    concept = None if flags.concept is None else int(flags.concept)
    explainer = load_explainer(
        None if flags.workdir else call.config, call.overrides, workdir=flags.workdir or None
    )
    found = (explainer.side_by_side(text, methods, concept) for text in texts)
    show = (lambda text: _print_json(text.explanations)) if flags.json else print_side_by_side
    _deliver(found, show, render_words, page)


def _deliver(
    found: Iterable[Any],
    show: Callable[[Any], None],
    render: Callable[[list[Any]], str],
    page: Path | None,
) -> None:
    from hiconcept_jax.base import files

    kept = []
    for explanation in found:
        show(explanation)
        if page:
            kept.append(explanation)
    if page:
        files.write_bytes(page, render(kept).encode())


def _print_json(explanations: Iterable[Any]) -> None:
    for explanation in explanations:
        print_json(explanation.to_json())


def _read_input(call: Call, given: DataSettings, own: DataSettings) -> list[str]:
    from hiconcept_jax.app.sources import read_other
    from hiconcept_jax.data.load import read_texts

    column, pair = call.flags.text_column or given.text_column, given.pair_column or own.pair_column
    given = dataclasses.replace(given, text_column=column, pair_column=pair)
    try:
        return read_other(read_texts, call.flags.input, given, own)
    except UserError as error:
        raise UserError(str(error).replace("data.text_column", "--text_column")) from error


main = Command(
    _explain,
    {
        "workdir": "The directory that audit or train wrote.",
        "config": f"In place of a run, for word methods. {CONFIG_HELP}",
        "model": "A Hub id or a folder: the run's model if it has moved, or any for word methods.",
        "labels": SOURCE_FLAGS["labels"],
        "data": "The same as --input.",
        "text": "One text to explain.",
        "input": "A file of texts, in any format that train reads.",
        "text_column": "The column of --input that holds the texts.",
        "method": f"Explains by words, with one or more of: {','.join(PHRASE_METHODS)}.",
        "concept": "With a run: the id of a concept whose score --method explains.",
        "between": "With a run: two classes, as A,B, whose margin the account explains.",
        "html": "Also writes the explanations to this page.",
    },
    {"json": "Prints one JSON object for each text and method."},
)

if __name__ == "__main__":
    sys.exit(main())
