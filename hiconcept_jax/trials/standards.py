"""Every number that decides whether something is reported, with its reason."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Standards:
    """What counts as evidence, and what is worth acting on. Searches only propose."""

    # The false discovery rate over all of an audit's findings. It is the usual level.
    level: float = 0.05
    # The share of texts, beyond the control, from which a fault is worth a user's work. It is
    # also the default limit of `check`, so that a finding and a failed test mean the same.
    least_effect: float = 0.05
    # The same where wrong rows are counted. A good model errs in 5% to 10% of its rows,
    # so that one cause with 2% is a large part of all that can be gained.
    least_error_effect: float = 0.02
    # The change in log-odds that counts as a push. It takes an even chance to 73%.
    push: float = 1.0
    # A word overrides texts if it flips this share of those that its class's other strong words
    # leave standing. Were it only one more such word, it would flip about half of them or fewer.
    overriding: float = 0.75
    # The task needs a word if most of the right rows that hold it go wrong without it.
    needed: float = 0.5
    # A model reads negation if a plain "not" changes its answer in this share of strong clauses,
    # beyond those that "also" changes. In a model of topics, the two words do about the same.
    reads_negation: float = 0.3
    # Harmless sentences have a class for a model if it gives this share of them the same one.
    steady: float = 0.8
    # The lead in hypotheses with two words exchanged. A few of them are still entailed.
    least_overlap_effect: float = 0.25
    # The share of texts that a swap or a concept must push, beyond the control. A push changes
    # no answer yet, so twice a flip's least effect is asked.
    least_push_effect: float = 0.1
    # Every word has a quirk. A concept's push is so many times the median control's, which is two
    # deviations of a normal quirk,
    concept_times_control: float = 3.0
    # and at least this much in log-odds, which moves an even chance by 2.5 points.
    least_concept_push: float = 0.1
    # Two texts are near-copies, and two findings are one, if they share this much: the larger part.
    overlap: float = 0.5
    # A label is listed from this chance of a slip. A miss costs twice a needless reading.
    least_slip_chance: float = 1 / 3
    # With fewer texts nothing is tested, since the test's normal tail would be too rough.
    fewest_texts: int = 10
    # The part of the level that each early look at a trial uses. Five leave 75% for the last.
    early_look: float = 0.05
    # A proven trial goes on to so many texts, which know any rate to within 8 points.
    enough_texts: int = 160


STANDARDS = Standards()
