"""The test of a concept that was given by examples, in the terminal."""

from rich.text import Text

from hiconcept_jax.audit.tcav import TcavRecord
from hiconcept_jax.base.printing import printable
from hiconcept_jax.report.audit_wording import rate, span
from hiconcept_jax.report.console import console, plain_table

_CLASSES = 10


def print_tcav(record: TcavRecord) -> None:
    screen, erasure = console(), record.erasure
    screen.print(
        f"After block {record.layer}, a direction tells {rate(record.accuracy)} of left-out "
        "examples apart."
        + " That is no better than chance, so what follows is not about your concept."
        * (not record.learned)
    )
    table = plain_table("Class", "Texts", "TCAV", "Random directions", "Push", "p", "Verdict")
    for one in record.classes[:_CLASSES]:
        way = "speaks for it" if one.push > 0 else "speaks against it"
        table.add_row(
            Text(printable(one.label)),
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
