import pyarrow as pa
import pytest

from qe_ray import UserError
from qe_ray.tables.labels import language_pairs
from qe_ray.tables.languages import language, untrained_languages


def pair_names(*targets):
    pairs = language_pairs(pa.table({"src_lang": ["eng_Latn"] * len(targets), "tgt_lang": targets}), "row {}".format)
    return [pairs.names[code] for code in pairs.codes]


@pytest.mark.parametrize(
    ("code", "spellings"),
    [  # ISO 639-1, -2/B and -3, FLORES-200's codes, mBART's, locales and names
        ("de", ["de", " DE ", "deu", "ger", "deu_Latn", "de_DE", "de-Latn-DE", "German", "german", "Deutsch"]),
        ("zh", ["zh", "ZH", "zh_CN", "zh-Hans", "zho_Hans", "cmn", "Chinese", "Chinese (Simplified)"]),
        ("fr", ["fr", "fr_XX", "fra_Latn", "French (France)"]),
        ("ar", ["ar", "arb_Arab"]),
        ("he", ["he", "iw", "heb_Hebr"]),
        ("no", ["no", "nb", "nob_Latn"]),
        ("tl", ["tl", "fil", "tgl_Latn"]),
        ("ko", ["ko", "kor_Hang", "ko_KR"]),
        ("pt", ["pt_BR", "pt-br", "Brazilian Portuguese", "Portuguese (Brazil)"]),
        ("xx", ["xx", "XX"]),
    ],
)
def test_spellings_of_one_language_make_one_pair(code, spellings):
    assert set(map(language, spellings)) == {code}
    assert set(pair_names(*spellings)) == {f"en-{code}"}


@pytest.mark.parametrize(
    "names",
    [
        {"zh": "zh", "zh-TW": "zh_hant", "zho_Hant": "zh_hant", "zh_CN": "zh"},
        {"zh_CN": "zh_hans", "zh_TW": "zh_hant"},
        {"zh_HK": "zh_hk", "zh_TW": "zh_tw"},
        {"fr": "fr", "fr_CA": "fr_ca"},
        {"pt_BR": "pt_br", "pt_PT": "pt_pt"},
        {"pt": "pt", "pt_BR": "pt_br"},
        {"Portuguese (Brazil)": "pt_br", "Portuguese (Portugal)": "pt_pt"},
        {"de_DE": "de_de", "de_CH": "de_ch"},
        {"es": "es", "es-419": "es_419"},
        {"sr_Latn": "sr_latn", "sr_Cyrl": "sr_cyrl"},
        {"ca": "ca", "ca_valencia": "ca_valencia"},
        {"fa": "fa", "prs": "fa_af"},
        {"aka_Latn": "ak", "twi_Latn": "tw"},
    ],
)
def test_varieties_in_one_table_stay_apart(names):
    assert pair_names(*names) == [f"en-{name}" for name in names.values()]


@pytest.mark.parametrize("text", ["../de", "d", "de/ch", "12", "German (whatever)"])
def test_what_is_no_language_is_refused_with_its_row(text):
    with pytest.raises(UserError, match=r"row 1: tgt_lang is .* Write a language code"):
        pair_names("de", text)


def test_languages_that_a_model_was_not_trained_on():
    assert untrained_languages(["deu_Latn", "zh-TW", "iw", "nob_Latn", "bho_Deva", "Maltese", "mt", ""]) == [
        "bho",
        "mt",
    ]
    assert untrained_languages(["de", "fra"], trained=["German"]) == ["fr"]
