"""Explains new texts: by the concepts of a finished run, or by their words and phrases."""

import contextlib
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from hiconcept_jax.attribution.phrases.methods import PHRASE_METHODS
from hiconcept_jax.core.errors import UserError, require, require_choice
from hiconcept_jax.pipeline.command_line import CONFIG_HELP, Call, Command


def _explain(call: Call) -> None:
    """Explains new texts, without refitting. If the model has moved: --config.model.name=FOLDER."""
    flags = call.flags
    require(bool(flags.workdir) != bool(flags.config), "Give either --workdir or --config.")
    require((flags.text is None) != (flags.input is None), "Give either --text or --input.")
    page = Path(flags.html).expanduser() if flags.html else None
    require(
        page is None or (page.parent.is_dir() and not page.is_dir()),
        f"--html={page} must name a file in a folder that exists.",
    )
    if flags.method is None and flags.concept is None and flags.workdir:
        _by_concepts(call, page)
    else:
        _by_words(call, page)


def _by_concepts(call: Call, page: Path | None) -> None:
    from hiconcept_jax.pipeline.saved_run import load_run
    from hiconcept_jax.report.explanation import render_html
    from hiconcept_jax.report.explanation_terminal import print_explanation

    texts = _texts(call)
    found = load_run(call.flags.workdir, call.overrides).explain_all(texts)
    show = (lambda one: _print_json([one])) if call.flags.json else print_explanation
    _deliver(found, show, render_html, page)


def _by_words(call: Call, page: Path | None) -> None:
    flags = call.flags
    methods = list(dict.fromkeys(name.strip() for name in (flags.method or "hedge").split(",")))
    for method in methods:
        require_choice("method", method, PHRASE_METHODS)
    require(
        flags.concept is None or (flags.workdir and flags.concept.isdecimal()),
        "--concept takes a concept's id, as in concepts.json, and needs the run's --workdir.",
    )
    from hiconcept_jax.pipeline.word_explainer import load_explainer
    from hiconcept_jax.report.word_explanation import render_html
    from hiconcept_jax.report.word_terminal import print_side_by_side

    texts, concept = _texts(call), None if flags.concept is None else int(flags.concept)
    explainer = load_explainer(flags.config or None, call.overrides, workdir=flags.workdir or None)
    found = (explainer.side_by_side(text, methods, concept) for text in texts)
    show = (lambda text: _print_json(text.explanations)) if flags.json else print_side_by_side
    _deliver(found, show, render_html, page)


def _deliver(
    found: Iterable[Any],
    show: Callable[[Any], None],
    render: Callable[[list[Any]], str],
    page: Path | None,
) -> None:
    from hiconcept_jax.storage import files

    kept = []
    for explanation in found:
        show(explanation)
        if page:
            kept.append(explanation)
    if page:
        files.write_bytes(page, render(kept).encode())


def _print_json(explanations: Iterable[Any]) -> None:
    for explanation in explanations:
        print(explanation.to_json(), flush=True)


def _texts(call: Call) -> list[str]:
    from hiconcept_jax.data.load import read_texts
    from hiconcept_jax.pipeline.workdir import saved_settings

    flags = call.flags
    if flags.input is None:
        return [flags.text]
    settings = saved_settings(call.workdir()) if flags.workdir else call.settings()
    data = settings.data
    if data.text_column and not flags.text_column:
        with contextlib.suppress(UserError):  # A new file need not have the run's column.
            return read_texts(flags.input, data.text_column, data.pair_column)
    try:
        return read_texts(flags.input, flags.text_column or "", data.pair_column)
    except UserError as error:
        raise UserError(str(error).replace("data.text_column", "--text_column")) from error


main = Command(
    _explain,
    {
        "workdir": "The run directory that train wrote.",
        "config": f"In place of a run, for word methods. {CONFIG_HELP}",
        "text": "One text to explain.",
        "input": "A file of texts, in any format that train reads.",
        "text_column": "The column of --input that holds the texts.",
        "method": f"Explains by words, with one or more of: {','.join(PHRASE_METHODS)}.",
        "concept": "With a run: the id of a concept whose score --method explains.",
        "html": "Also writes the explanations to this page.",
    },
    {"json": "Prints one JSON object for each text and method."},
)

if __name__ == "__main__":
    sys.exit(main())
