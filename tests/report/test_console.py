from hiconcept_jax.report.console import console, figures, plain_table, styled

HOSTILE = "[red]a\x1b[2J\u202e:smile:"


def test_strings_cells_and_styled_texts_are_all_printed_harmlessly(capsys):
    table = plain_table(HOSTILE, *figures("Count"))
    table.add_row(HOSTILE, "1")
    for printed in (HOSTILE, table, styled((HOSTILE, "bold"))):
        console().print(printed)
    assert capsys.readouterr().out.count("[red]a\ufffd[2J\ufffd:smile:") == 4
