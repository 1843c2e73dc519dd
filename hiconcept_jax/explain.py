"""Explains new texts by the concepts of a finished run."""

import contextlib
import sys
from pathlib import Path

from hiconcept_jax.core.errors import UserError, require
from hiconcept_jax.pipeline.command_line import Call, Command


def _explain(call: Call) -> None:
    """Explains new texts, without refitting. If the model has moved: --config.model.name=FOLDER."""
    flags, folder = call.flags, Path(call.required("workdir")).expanduser()
    require((flags.text is None) != (flags.input is None), "Give either --text or --input.")
    page = Path(flags.html).expanduser() if flags.html else None
    require(
        page is None or (page.parent.is_dir() and not page.is_dir()),
        f"--html={page} must name a file in a folder that exists.",
    )
    from hiconcept_jax.pipeline.saved_run import load_run
    from hiconcept_jax.report.explanation import render_html
    from hiconcept_jax.report.explanation_terminal import print_explanation
    from hiconcept_jax.storage import files

    texts = [flags.text] if flags.input is None else _read(flags.input, flags.text_column, folder)
    explanations = []
    for explanation in load_run(folder, call.overrides).explain_all(texts):
        if flags.json:
            print(explanation.to_json(), flush=True)
        else:
            print_explanation(explanation)
        if page:
            explanations.append(explanation)
    if page:
        files.write_bytes(page, render_html(explanations).encode())


def _read(path: str, column: str | None, folder: Path) -> list[str]:
    from hiconcept_jax.data.load import read_texts
    from hiconcept_jax.pipeline.workdir import saved_settings

    data = saved_settings(folder).data
    if data.text_column and not column:
        with contextlib.suppress(UserError):  # A new file need not have the run's column.
            return read_texts(path, data.text_column, data.pair_column)
    try:
        return read_texts(path, column or "", data.pair_column)
    except UserError as error:
        raise UserError(str(error).replace("data.text_column", "--text_column")) from error


main = Command(
    _explain,
    {
        "workdir": "The run directory that train wrote.",
        "text": "One text to explain.",
        "input": "A file of texts, in any format that train reads.",
        "text_column": "The column of --input that holds the texts.",
        "html": "Also writes the explanations to this page.",
    },
    {"json": "Prints one JSON object for each text."},
)

if __name__ == "__main__":
    sys.exit(main())
