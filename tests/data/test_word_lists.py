import pytest

from hiconcept_jax import UserError
from hiconcept_jax.data.load import read_word_lists
from hiconcept_jax.text.english import WORD_LISTS


def read(folder, content):
    (folder / "lists.csv").write_text(content, encoding="utf-8")
    return read_word_lists(str(folder / "lists.csv"))


def test_each_column_is_a_list_and_a_usual_name_keeps_its_sentence(tmp_path):
    brands, countries = read(tmp_path, "brands;Countries;\nAcme;Perú;\n NA ;Chad;\nACME;;\n")
    assert (brands.name, brands.words) == ("brands", ("Acme", "NA"))
    assert (countries.name, countries.words) == ("countries", ("Perú", "Chad"))
    assert countries.sentence == WORD_LISTS[1].sentence != brands.sentence


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Lists,\nbrands,cities\nAcme,Paris\nGlobex,Rome\n", "Column 2 .* first line"),
        ("brands,Brands\nAcme,Initech\nGlobex,Hooli\n", "Column 2 .* name of its own"),
        ("cities\nParis\nNew York\n", "'New York' .* not one word"),
        ("names\n田中\n王芳\n", "'王芳' .* reads as 王 · 芳"),
        pytest.param("names\nAda\n" + "a b " * 999, "^'[ab ]{47}…' .* as [ab· ]{47}…", id="long"),
        ("cities\n-\nParis\nRome\n", "'-' .* not one word"),
        ("cities\nParis\nPARIS\n", "two or more different words"),
    ],
)
def test_a_list_that_would_be_misread_is_refused(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content)
