"""TMX, XLIFF and WMT's XML. The samples follow the examples in each format's specification."""

import pytest

from qe_ray import UserError
from qe_ray.tables.columns import Wanted
from tests.tables.files import pairs, read, save, values

TMX = """<?xml version="1.0" encoding="UTF-8"?><!DOCTYPE tmx SYSTEM "tmx14.dtd">
<tmx version="1.4"><header srclang="en-US"/><body>
<tu tuid="k1"><prop type="x">no text</prop>
  <tuv xml:lang="de-DE"><seg><bpt i="1">&lt;b></bpt>Salz<ept i="1">&lt;/b></ept> &amp; Öl</seg></tuv>
  <tuv xml:lang="EN-US"><note>no text</note><seg>Salt <ph>{0}</ph> &amp; <hi>oil</hi></seg></tuv>
  <tuv xml:lang="fr"><seg>Sel<!-- no text --><ph>&lt;br></ph>et huile</seg></tuv></tu>
<tu><tuv lang="en-US"><seg>Alone</seg></tuv></tu>
</body></tmx>"""
XLIFF_1 = """<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">
<file source-language="en" target-language="de" original="menu"><body>
<trans-unit id="1"><source>Click <g id="1">Save</g><x id="2"/>.</source><target>Auf <g id="1">Speichern</g>.</target>
  <alt-trans><target>Nein</target></alt-trans></trans-unit>
<group translate="no"><trans-unit id="2"><source>ACME</source></trans-unit></group>
<trans-unit id="3"><source>New</source><alt-trans><target>Neu</target></alt-trans></trans-unit>
<trans-unit id="4"><source>One. Two.</source>
  <seg-source><mrk mtype="seg" mid="a">One.</mrk> <mrk mtype="seg" mid="b">Two.</mrk></seg-source>
  <target><mrk mtype="seg" mid="b">Zwei.</mrk> <mrk mtype="seg" mid="a">Eins.</mrk></target></trans-unit>
</body></file>
<file source-language="en" target-language="fr"><body>
<trans-unit id="1"><source>Yes</source><target>Oui</target></trans-unit></body></file></xliff>"""
XLIFF_2 = """<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="en" trgLang="de"><file id="f">
<unit id="u"><originalData><data id="d">&lt;b></data></originalData>
<segment><source><pc id="1">One</pc><ph id="2"/>.</source><target><sc id="1"/>Eins<ec startRef="1"/>.</target></segment>
<ignorable><source> </source></ignorable><segment><source>Two.</source><target>Zwei.</target></segment></unit>
</file></xliff>"""
WMT = """<dataset id="t"><collection id="general"><doc id="d" origlang="en" domain="news">
<src lang="en"><p><seg id="1">One.</seg></p><p><seg id="2">Two.</seg></p></src>
<ref lang="de" translator="A"><p><seg id="1">A1</seg><seg id="2">A2</seg></p></ref>
<ref lang="de" translator="B"><p><seg id="1">B1</seg><seg id="2">B2</seg></p></ref>
<hyp system="a" lang="de"><p><seg id="2">Zwei.</seg><seg id="1">Eins.</seg></p></hyp>
<hyp system="b" lang="de"><p><seg id="2">2.</seg></p></hyp></doc></collection></dataset>"""
COLUMNS = ("doc_id", "tgt_lang", "src_text", "tgt_text")


@pytest.mark.parametrize("encoding", ["UTF-8", "UTF-16"])
def test_tmx_has_a_row_for_each_translation_without_its_codes(tmp_path, encoding):
    path = save(tmp_path / "a.tmx.gz", TMX.replace("UTF-8", encoding).encode(encoding))
    assert values(read(path), *COLUMNS) == [
        ("k1", "de-DE", "Salt & oil", "Salz & Öl"),
        ("k1", "fr", "Salt & oil", "Sel et huile"),
    ]
    assert pairs(path, src_lang="de", tgt_lang="English") == [("Salz & Öl", "Salt & oil")]


def test_tmx_without_a_source_language_asks_for_one(tmp_path):
    with pytest.raises(UserError, match="Choose one of de-DE, EN-US, fr with --src-lang"):
        read(save(tmp_path / "a.tmx", TMX.replace('srclang="en-US"', 'srclang="*all*"')))


def test_xliff_1(tmp_path):
    assert values(read(save(tmp_path / "a.xlf", XLIFF_1)), *COLUMNS) == [
        ("1", "de", "Click Save.", "Auf Speichern."),
        ("3", "de", "New", None),
        ("4#1", "de", "One.", "Eins."),
        ("4#2", "de", "Two.", "Zwei."),
        ("file2/1", "fr", "Yes", "Oui"),
    ]


def test_xliff_2_whatever_the_file_is_called(tmp_path):
    rows = read(save(tmp_path / "a.xml", XLIFF_2))
    assert values(rows, *COLUMNS) == [("u#1", "de", "One.", "Eins."), ("u#2", "de", "Two.", "Zwei.")]


def test_wmt_xml_matches_segments_by_id_and_lets_the_user_pick_a_reference(tmp_path):
    path, wanted = save(tmp_path / "a.xml", WMT), Wanted(("ref_text",), everything=True)
    assert values(read(path, wanted, columns={"ref_text": "refB"}), "tgt_system", *COLUMNS, "ref_text") == [
        ("a", "d_1", "de", "One.", "Eins.", "B1"),
        ("a", "d_2", "de", "Two.", "Zwei.", "B2"),
        ("b", "d_1", "de", "One.", None, "B1"),
        ("b", "d_2", "de", "Two.", "2.", "B2"),
    ]
    with pytest.raises(UserError, match=r"several references: refA, refB.*--column ref_text=refA"):
        read(path, wanted)
    with pytest.raises(UserError, match="no reference refC"):
        read(path, wanted, columns={"ref_text": "refC"})


@pytest.mark.parametrize("definition", ['[<!ENTITY e "text">]', '[<!ENTITY e SYSTEM "{note}">]', 'SYSTEM "{dtd}"'])
def test_no_entity_is_expanded_or_fetched(tmp_path, definition):
    note, dtd = save(tmp_path / "note.txt", "text"), save(tmp_path / "a.dtd", '<!ENTITY e "text">')
    content = TMX.replace('SYSTEM "tmx14.dtd"', definition.format(note=note.as_uri(), dtd=dtd.as_uri()))
    with pytest.raises(UserError, match=r"expands no|Entity 'e' not defined"):
        read(save(tmp_path / "a.tmx", content.replace("Salz", "&e;")))


@pytest.mark.parametrize(
    ("content", "message"),
    [("<html/>", "starts with <html>"), (TMX.replace("&amp; Öl", "& Öl"), "line 4: this is not")],
)
def test_other_xml_is_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(save(tmp_path / "a.xml", content))


def test_units_of_different_files_in_one_xliff_stay_apart(tmp_path):
    unit = '<unit id="1"><segment><source>Open</source><target>Öffnen</target></segment></unit>'
    files = f'<file id="a">{unit}<group>{unit.replace("1", "2")}</group></file><file id="b">{unit}</file>'
    path = save(tmp_path / "a.xlf", f'<xliff version="2.0" srcLang="en" trgLang="de">{files}</xliff>')
    assert values(read(path), "doc_id") == ["1", "2", "file2/1"]
