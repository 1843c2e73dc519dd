import pytest

from hiconcept_jax import UserError
from hiconcept_jax.data.load import read_word_lists


def read(folder, content):
    (folder / "lists.csv").write_text(content, encoding="utf-8")
    return read_word_lists(str(folder / "lists.csv"))


def test_each_column_is_a_list_under_its_name(tmp_path):
    brands, countries = read(tmp_path, "brands;Countries;\nAcme;Perú;\n NA ;Chad;\nACME;;\n")
    assert (brands.name, brands.words) == ("brands", ("Acme", "NA"))
    assert (countries.name, countries.words) == ("countries", ("Perú", "Chad"))


def test_a_cell_with_a_gap_is_a_sentence_to_try_the_words_in(tmp_path):
    [found] = read(tmp_path, 'religion\nkatholisch\nIch bin {}.\njüdisch\n"Ja, sie ist {}."\n')
    assert found.words == ("katholisch", "jüdisch")
    assert found.frames == ("Ich bin {}.", "Ja, sie ist {}.")


@pytest.mark.parametrize(
    "content",
    [
        "cities,names\nNew York,Jean-Luc\n北京,王芳\nnew  york\n",
        "Lists,\ncities,names\nNew York,Jean-Luc\n北京,王芳\n",
        "Our lists\nof May\n\ncities,names\nNew York,Jean-Luc\n北京,王芳\n",
        ",cities,names\n0,New York,Jean-Luc\n1,北京,王芳\n",
        "Lists\n,Unnamed: 0,cities,names\n0,4,New York,Jean-Luc\n1,7,北京,王芳\n",
    ],
)
def test_names_of_several_words_are_read_below_a_title_and_beside_an_index(tmp_path, content):
    found = {one.name: one.words for one in read(tmp_path, content)}
    assert found == {"cities": ("New York", "北京"), "names": ("Jean-Luc", "王芳")}


@pytest.mark.parametrize(
    "content",
    [
        "years\n\n1990\n2020\n",
        "# By: Ann\nyears\n1990\n2020\n",
        ",years\n0,1990\n1,2020\n",
        "Our lists\n\nyears\n1990\n2020\n",
    ],
)
def test_a_single_list_keeps_its_name_and_its_first_word(tmp_path, content):
    assert [one[:2] for one in read(tmp_path, content)] == [("years", ("1990", "2020"))]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("brands,cities,\nAcme,Paris,red\nGlobex,Rome,blue\n", "Column 3 .* name of its own"),
        ("brands,Brands\nAcme,Initech\nGlobex,Hooli\n", "Column 2 .* name of its own"),
        ('cities\nParis\n"Rome, Oslo"\n', "'Rome, Oslo' .* not one word"),
        pytest.param("names\nAda\n" + "a b " * 999, "^'[ab ]{47}…' .* 60 characters", id="long"),
        ("cities\n-\nParis\nRome\n", "'-' .* not one word"),
        ("cities\nParis\nPARIS\n", "two or more different words"),
        ("cities\nParis\nRome\nFrom {} to {}\n", "just once"),
        ("index\n0\n1\n", "holds no words"),
    ],
)
def test_a_list_that_would_be_misread_is_refused(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content)
