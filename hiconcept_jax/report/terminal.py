"""The results of `train`, `verify`, `study` and `tcav` as tables in the terminal."""

from collections.abc import Sequence

from rich.table import Column

from hiconcept_jax.audit.tcav import TcavRecord
from hiconcept_jax.audit.verification import Verification, WordTest
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.experiments.simulation import StudyResults
from hiconcept_jax.explain.account import Account, Concept
from hiconcept_jax.explain.fitted.concept_effects import ConceptRecord
from hiconcept_jax.explain.fitted.evaluation import RunMetrics
from hiconcept_jax.explain.units import Unit
from hiconcept_jax.report.audit_wording import CONCEPT_STATUSES, leading_concepts, rate, span
from hiconcept_jax.report.console import console, figures, plain_table, styled
from hiconcept_jax.report.run_page import RunReport
from hiconcept_jax.text.excerpts import clip
from hiconcept_jax.trials.effects import Effect
from hiconcept_jax.trials.evidence import Status

_KEYWORDS_SHOWN, _CONCEPTS_SHOWN = 6, 10


def print_run(report: RunReport) -> None:
    """Prints what follows the account."""
    metrics, found = report.metrics, report.concepts
    rows, screen = metrics.test_rows, console()
    if report.account:
        screen.print("\nConcepts inside the model:")
    shown = [concept for concept in found.concepts if concept.backed]
    measures = figures(f"Flips of {rows}", "CACE", "Erasure")
    table = plain_table(*figures("Concept"), "Keywords", "Pushes toward", *measures)
    for concept in shown:
        table.add_row(
            str(concept.id),
            ", ".join(concept.keywords[:_KEYWORDS_SHOWN]),
            (concept.pushes_toward or "-") + " ?" * concept.doubtful,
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
    table = plain_table("Concept", "Toward", *figures("Texts", "Shift"), "Status")
    table.columns[0].overflow = "fold"
    for concept in account.concepts[:_CONCEPTS_SHOWN]:
        sentence = ("1st: ", "2nd: ")[concept.field] * account.paired
        keywords = ", ".join(concept.keywords[:_KEYWORDS_SHOWN])
        is_passage = account.unit is Unit.PASSAGE
        name = [(f"“{clip(concept.title, 100)}”\n", ""), (keywords, "dim")] if is_passage else []
        low, high = concept.shift_interval or (0, 0)
        shift = [(f"{concept.shift or 0:.2f}\n", ""), (f"{low:.2f} to {high:.2f}", "dim")]
        table.add_row(
            styled((sentence, ""), *(name or [(keywords, "")])),
            concept.pushes_toward or _several(concept, len(account.classes)),
            f"{concept.reach:.0%}",
            "-" if concept.shift is None else styled(*shift),
            CONCEPT_STATUSES[concept.status],
        )
    screen.print(table)
    proven = sum(concept.status is Status.FOUND for concept in account.concepts)
    units, leading = f"{account.unit}s", leading_concepts(account.unit)
    screen.print(
        f"A shift is what the concept's {units} add to that class's log-odds, or to a value. It is "
        f"measured by deleting them from unseen texts, and has a 95% interval. {proven} of "
        f"{len(account.concepts)} concepts are proven to do more than as many other {units}.\n"
        f"Deleting a text's {leading} flips "
        f"{rate(proof.flip_rate)} of {proof.texts} unseen texts; as many random {units} flip "
        f"{rate(proof.control_flip_rate)}."
    )
    if not proof.borne_out:
        screen.print("That is no clear lead, so read these concepts as a guess.", style="yellow")


def _several(concept: Concept, class_count: int) -> str:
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


def print_study(results: StudyResults) -> None:
    def cell(value: float | None, form: str) -> str:
        return "-" if value is None else format(value, form)

    table = plain_table(
        Column("Condition", overflow="fold"),
        *figures("Answers", "Accuracy", "95% interval", "Confidence", "Seconds"),
        *figures("κ, model", "κ, each other"),
    )
    for row in results.conditions:
        table.add_row(
            row.name,
            str(row.answers),
            cell(row.accuracy, ".1%"),
            "{:.0%} to {:.0%}".format(*row.accuracy_interval) if row.accuracy_interval else "-",
            cell(row.confidence, ".2f"),
            cell(row.seconds, ".1f"),
            cell(row.kappa_with_model, ".2f"),
            cell(row.kappa_between_participants, ".2f"),
        )
    console().print(table)
    console().print(f"Participants: {results.participants} ({len(results.unfinished)} unfinished).")


_SHORTCUTS_SHOWN = 10


def print_verification(found: Verification, live: Sequence[ConceptRecord], output: Output) -> None:
    screen, by_id = console(), {concept.id: concept for concept in live}
    table = plain_table("Concept", "Words", "Taken out", "Put in", "Recurs", "Verdict")

    def add(name: str, words: list[str], test: WordTest, recurs: str, backed: bool) -> None:
        effects = _effect(test.removal), _effect(test.insertion)
        table.add_row(name, ", ".join(words[:4]), *effects, recurs, test.statement(backed))

    for concept in found.concepts:
        recurs = "-" if concept.recurs is None else f"{concept.recurs:.0%}"
        add(str(concept.id), by_id[concept.id].keywords, concept, recurs, by_id[concept.id].backed)
    for own in found.word_lists:
        add("yours", own.words, own, "-", True)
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
                shortcut.word,
                shortcut.label,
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


_CLASSES_SHOWN = 10


def print_tcav(record: TcavRecord) -> None:
    screen, erasure = console(), record.erasure
    screen.print(
        f"After block {record.layer}, a direction tells {rate(record.accuracy)} of left-out "
        "examples apart."
        + " That is no better than chance, so what follows is not about your concept."
        * (not record.learned)
    )
    table = plain_table("Class", "Texts", "TCAV", "Random directions", "Push", "p", "Verdict")
    for one in record.classes[:_CLASSES_SHOWN]:
        way = "speaks for it" if one.push > 0 else "speaks against it"
        table.add_row(
            one.label,
            f"{one.texts:,}",
            rate(one.score),
            f"{rate(one.random_score)} ({span(one.random_range)})",
            f"{one.push:+.1f}",
            f"{one.p_value:.3f}",
            way if one.significant else "not shown",
        )
    screen.print(table if record.classes else "No class has enough texts to be scored.")
    screen.print(
        "TCAV is the share of a class's texts that the direction pushes toward it. The push is the "
        "mean slope, in deviations of random directions."
    )
    screen.print(
        f"Erasing the direction flips {rate(erasure.flip_rate)} of the {erasure.texts:,} texts "
        f"with the concept ({span(erasure.interval)}), and moves a probability by "
        f"{erasure.effect:.3f}. Random directions: {rate(erasure.control_flip_rate)}, and "
        f"{erasure.control_effect:.3f}."
    )
