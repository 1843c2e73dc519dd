"""The results of `train`, `verify` and `study` as tables in the terminal."""

from collections.abc import Sequence

from rich.text import Text

from hiconcept_jax.audit.concept_tests import Effect
from hiconcept_jax.audit.verification import Verification, WordTest
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.base.printing import printable
from hiconcept_jax.experiments.simulation import StudyResults
from hiconcept_jax.explain.account import Account, WordConcept
from hiconcept_jax.explain.fitted.concept_effects import ConceptRecord
from hiconcept_jax.explain.fitted.evaluation import RunMetrics
from hiconcept_jax.report.console import console, plain_table
from hiconcept_jax.report.run_page import RunReport

_KEYWORDS_SHOWN, _WORD_CONCEPTS_SHOWN = 7, 10


def print_run(report: RunReport) -> None:
    metrics, found = report.metrics, report.concepts
    rows, screen = metrics.test_rows, console()
    if report.account:
        print_account(report.account)
        screen.print("\nConcepts inside the model:")
    shown = [concept for concept in found.concepts if concept.backed]
    table = plain_table()
    table.add_column("Concept", justify="right")
    table.add_column("Keywords")
    table.add_column("Pushes toward")
    table.add_column(f"Flips of {rows}", justify="right")
    table.add_column("CACE", justify="right")
    table.add_column("Erasure", justify="right")
    for concept in shown:
        table.add_row(
            str(concept.id),
            Text(printable(", ".join(concept.keywords[:_KEYWORDS_SHOWN]))),
            Text(printable(concept.pushes_toward or "-") + " ?" * concept.doubtful),
            str(concept.flips),
            f"{concept.cace:.3f}",
            f"{concept.erasure:.3f}",
        )
    if shown:
        screen.print(table)
    if any(concept.doubtful for concept in shown):
        screen.print("? The real model or the concept's own top texts disagree. See the report.")
    for line in (
        *_hidden_lines(found.hidden, len(found.concepts) - len(shown)),
        *_metric_lines(metrics, report.content.keeps_residual),
    ):
        screen.print(line)


def print_account(account: Account) -> None:
    screen, proof = console(), account.account
    if not account.concepts:
        screen.print("No word has any measurable part in this model's predictions.")
        return
    table = plain_table("Word concept", "Pushes toward")
    table.add_column("Share", justify="right")
    table.add_column("In texts", justify="right")
    for concept in account.concepts[:_WORD_CONCEPTS_SHOWN]:
        sentence = ("1st: ", "2nd: ")[concept.field] * account.paired
        table.add_row(
            Text(printable(sentence + ", ".join(concept.keywords[:_KEYWORDS_SHOWN]))),
            Text(printable(concept.pushes_toward or _several(concept, len(account.classes)))),
            f"{concept.share:.1%}",
            f"{concept.reach:.0%}",
        )
    screen.print(table)
    screen.print(
        f"{len(account.concepts)} word concepts hold {proof.covered:.0%} of the relevance, in "
        f"{proof.words:.0%} of the words.\nDeleting a text's three leading concepts flips "
        f"{proof.flip_rate:.0%} of {proof.texts} unseen texts; as many random words flip "
        f"{proof.control_flip_rate:.0%}."
    )
    if not proof.borne_out:
        screen.print(Text("That is no clear lead, so read these concepts as a guess.", "yellow"))


def _several(concept: WordConcept, class_count: int) -> str:
    return f"{concept.serves[0]}, …" if class_count > 2 and concept.serves else "depends"


def _hidden_lines(hidden: list[ConceptRecord], unbacked: int) -> list[str]:
    notes = [
        f"the context concept, whose removal flips {concept.flips}"
        for concept in hidden
        if concept.status == "context"
    ]
    if unbacked:
        notes.append(f"{unbacked} that the real model does not back")
    if dead := sum(concept.status == "dead" for concept in hidden):
        notes.append(f"{dead} without impact")
    return [f"Not shown: {'; '.join(notes)}."] if notes else []


def _metric_lines(metrics: RunMetrics, keeps_residual: bool) -> list[str]:
    variance = f"{metrics.explained_variance:.0%} of the activations' variance"
    lines = [
        f"The concepts capture {variance}. The rest stays in place when one is removed."
        if keeps_residual
        else f"The concepts recover {metrics.recovering_accuracy:.1%} of the test predictions and "
        f"{variance}.",
        f"Mean over concepts: CACE {metrics.cace:.3f}, ΔAcc {metrics.delta_accuracy:.3f}, "
        f"erasure in the real model {metrics.erasure:.3f}.",
    ]
    if metrics.classifier_accuracy is not None:
        lines.append(f"The classifier matches {metrics.classifier_accuracy:.1%} of gold labels.")
    return lines


_COLUMNS = {
    "answers": ("Answers", "d"),
    "accuracy": ("Accuracy", ".1%"),
    "confidence": ("Confidence", ".2f"),
    "seconds": ("Seconds", ".1f"),
    "kappa_with_model": ("κ, model", ".2f"),
    "kappa_between_participants": ("κ, each other", ".2f"),
}


def print_study(results: StudyResults) -> None:
    screen = console()
    table = plain_table("Condition")
    headings = [heading for heading, _ in _COLUMNS.values()]
    for heading in (*headings[:2], "95% interval", *headings[2:]):
        table.add_column(heading, justify="right")
    for row in results.conditions:
        values = [(getattr(row, name), form) for name, (_, form) in _COLUMNS.items()]
        cells = ["-" if value is None else format(value, form) for value, form in values]
        interval = row.accuracy_interval
        cells.insert(2, "{:.0%} to {:.0%}".format(*interval) if interval else "-")
        table.add_row(Text(printable(row.name), overflow="fold"), *cells)
    screen.print(table)
    screen.print(f"Participants: {results.participants} ({len(results.unfinished)} unfinished).")


_SHORTCUTS_SHOWN = 10


def print_verification(found: Verification, live: Sequence[ConceptRecord], output: Output) -> None:
    screen, by_id = console(), {concept.id: concept for concept in live}
    table = plain_table("Concept", "Words", "Taken out", "Put in", "Recurs", "Verdict")
    rows: list[tuple[str, list[str], WordTest, float | None, bool]] = [
        *(
            (str(c.id), by_id[c.id].keywords, c, c.recurs, by_id[c.id].backed)
            for c in found.concepts
        ),
        *(("yours", own.words, own, None, True) for own in found.word_lists),
    ]
    for name, words, tested, recurs, backed in rows:
        table.add_row(
            name,
            Text(printable(", ".join(words[:4]))),
            _effect(tested.removal),
            _effect(tested.insertion),
            "-" if recurs is None else f"{recurs:.0%}",
            Text(printable(tested.statement(backed))),
        )
    screen.print(table)
    by_value = output is Output.REGRESSION
    screen.print(
        f"Each effect is the words' mean push, in {'the value' if by_value else 'probability'}, "
        "toward a concept's own class or a list's strongest. In brackets is that of control "
        "words, each in its own direction."
    )
    if found.agreement is not None:
        interval = found.agreement_interval
        spread = f" ({interval[0]:.2f} to {interval[1]:.2f})" if interval else ""
        scale = "the value" if by_value else "log-odds"
        if not by_value and found.agreement_in_probability is not None:
            scale += f" and {found.agreement_in_probability:.2f} in probability"
        screen.print(
            f"Predicted and real effects correlate with r = {found.agreement:.2f}{spread} in "
            f"{scale}, over {found.agreement_cases} edits of {found.texts} texts."
        )
    if found.times_control is not None:
        screen.print(
            f"The leading concepts' words do {found.times_control:.1f} times what controls do."
        )
    if (pairs := found.pairs) and pairs.agreement is not None:
        carriers = ", ".join(f"{c.id} ({c.share:.0%})" for c in pairs.leading)
        screen.print(
            f"On {pairs.pairs} pairs, the change in concepts predicts the change in output with "
            f"r = {pairs.agreement:.2f}. All concepts together account for "
            f"{pairs.explained:.0%} of it"
            + ", which leaves most unexplained" * (pairs.explained < 0.5)
            + (f". The largest shares: {carriers}." if carriers else ".")
        )
    if found.shortcuts:
        table = plain_table("Inserting", "Flips to", "Flips", "Controls", "In training texts")
        for shortcut in found.shortcuts[:_SHORTCUTS_SHOWN]:
            low, high = shortcut.flip_interval
            table.add_row(
                Text(printable(shortcut.word)),
                Text(printable(shortcut.label)),
                f"{shortcut.flip_rate:.0%} ({low:.0%} to {high:.0%})",
                f"{shortcut.control_rate:.0%}",
                f"{shortcut.share_of_texts:.1%}",
            )
        screen.print(table)
        screen.print("Ranked by flips times rarity: a rare word with such power is most suspect.")
    elif found.settings.candidates:
        screen.print("No word that was tried flips far more predictions than controls do.")


def _effect(test: Effect) -> str:
    return f"{test.effect:.3f} ({test.control:.3f})" if test.texts else "-"
