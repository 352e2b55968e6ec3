"""Reading files as people and their editors write them."""

import codecs
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scheduler.model.documents import parse_documents, read_documents
from scheduler.model.errors import UserError

VALUE = {"name": "café", "list": [1, 2]}
YAML = "name: café\nlist:\n- 1\n- 2\n"
JSON = json.dumps(VALUE, indent="\t")


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("text", [YAML, JSON], ids=["yaml", "json"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (codecs.BOM_UTF32_LE, "utf-32-le"),
        (codecs.BOM_UTF32_BE, "utf-32-be"),
    ],
)
def test_encodings_and_line_ends_do_not_matter(mark, encoding, text, newline):
    assert parse_documents(mark + text.replace("\n", newline).encode(encoding), "f") == [VALUE]


@pytest.mark.parametrize(
    ("text", "documents"),
    [
        ("", []),
        ("# nothing\n---\n", []),
        (f"---\n# Source: chart\n---\n{YAML}---\n", [VALUE]),
        (f"%YAML 1.1\n---\n{YAML}...\n", [VALUE]),
        (f"{YAML}---\n{YAML}", [VALUE, VALUE]),
        (f"{JSON}\n{JSON}", [VALUE, VALUE]),
        (f"{JSON}\n---\n{JSON}", [VALUE, VALUE]),
        ("{name: café, list: [1, 2,],}", [VALUE]),
        (r'{"a": "\ud83d\ude00"}', [{"a": "\N{GRINNING FACE}"}]),
        ("- &a {x: 1, z: 1}\n- {z: 2, <<: [*a, {x: 3}]}", [[{"x": 1, "z": 1}, {"x": 1, "z": 2}]]),
        ("{1: a, true: b}", [{"1": "a", "true": "b"}]),
    ],
)
def test_documents_are_split_and_empty_ones_dropped(text, documents):
    assert parse_documents(text.encode(), "f") == documents


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("y", True),
        ("Off", False),
        ("~", None),
        ("0644", 0o644),
        ("0x1F", 31),
        ("1_000", 1000),
        ("1e3", 1000),
        ("2.0", 2),
        ("0.5", 0.5),
        ("!!str 1", "1"),
        ("2026-01-02T03:04:05Z", "2026-01-02T03:04:05Z"),
        ("1:30", "1:30"),
        ("1.2.3", "1.2.3"),
        ("=", "="),
        ("100m", "100m"),
    ],
)
def test_scalars_have_the_types_that_kubectl_gives_them(text, value):
    ((read,),) = parse_documents(f"- {text}".encode(), "f")
    assert (read, type(read)) == (value, type(value))


def chained(link, count):
    return "- &a0 x\n" + "".join(f"- &a{i + 1} {link.format(f'*a{i}')}\n" for i in range(count))


REFUSED = {
    "repeated YAML key": (b"a:\n  b: 1\n  'b': 2", 'line 3: the key "b" appears twice'),
    "repeated JSON key": (b'{"a": 1, "a": 2}', 'the key "a" appears twice'),
    "Latin-1": ("a: 1\n# café\n".encode("latin-1"), "line 2: is not UTF-8 text"),
    "unmarked UTF-16": ("a: 1".encode("utf-16-le"), "save it as UTF-8"),
    "marked Latin-1": (codecs.BOM_UTF8 + b"a: 1\n\xe9", "line 2: is not UTF-8 text"),
    "unmarked UTF-32": ("é: 1".encode("utf-32-be"), "save it as UTF-8"),
    "cut UTF-16": ("a: 1".encode("utf-16")[:-1], "is not UTF-16 text"),
    "gzip": (b"\x1f\x8b\x08\x00", "is not UTF-8 text"),
    "colour codes": (b"a: 1\n\x1b[0mb: 2", "line 2: control characters are not allowed"),
    "tabs": (b"a:\n\tb: 1", "line 2, column 1: is not valid YAML or JSON: indent with spaces"),
    "cut JSON": (b'{"a": [1,\n', "is not valid JSON: Expecting value: line 2"),
    "no-break space": (b"a:\xc2\xa01\nb: 2", "line 1 has a no-break space"),
    "Markdown fence": (b"```yaml\na: 1", 'nothing may begin with "`"'),
    "unknown alias": (b"a: *b", "undefined alias"),
    "template": (b"a: {{ .Values.a }}", "unrendered template"),
    "Python tag": (b"a: !!python/name:os.getcwd", "the tag !!python/name:os.getcwd is not"),
    "wrong tag": (b"a: !!int x", "line 1: the value is not a valid int"),
    "merged scalar": (b"<<: 1", "<< needs a mapping"),
    "cycle": (b"&a [*a]", "the alias *a contains itself"),
    "alias bomb": (chained("[{0}, {0}, {0}]", 40).encode(), "aliases expand to over"),
    "deep JSON": (b"[" * 200 + b"]" * 200, "nested more than 100"),
    "very deep JSON": (b"[" * 200_000, "nested more than 100"),
    "very deep YAML": (b"- " * 200_000, "nested more than 100"),
    "deep through aliases": (chained("[[[{0}]]]", 60).encode(), "nested more than 100"),
}


@pytest.mark.parametrize(("data", "words"), REFUSED.values(), ids=REFUSED)
def test_bad_data_is_refused_with_its_cause(data, words):
    with pytest.raises(UserError, match=r"^f: ") as caught:
        parse_documents(data, "f")
    assert words in str(caught.value)


def test_a_path_that_cannot_be_read_is_refused_with_its_cause(tmp_path):
    with pytest.raises(UserError, match="missing: cannot be read: No such file"):
        read_documents(tmp_path / "missing")
    with pytest.raises(UserError, match="cannot be read: Is a directory"):
        read_documents(tmp_path)
    (tmp_path / "large").write_bytes(b"#" * (3 << 20))
    with pytest.raises(UserError, match="is larger than 1 MiB"):
        read_documents(tmp_path / "large", max_bytes=1 << 20)


PIECES = [
    *"\n\t []{},:?-#'\"|>\\%é0",
    ": ",
    "- ",
    "---",
    "&a ",
    "*a ",
    "<<",
    "!!map ",
    "!%ff ",
    "0x_",
]


@settings(derandomize=True, max_examples=500, deadline=None, database=None)
@given(
    st.binary(max_size=20) | st.lists(st.sampled_from(PIECES)).map(lambda p: "".join(p).encode())
)
def test_any_bytes_give_json_values_or_one_line(data):
    try:
        shown = json.dumps(parse_documents(data, "f"))
    except UserError as error:
        shown = str(error)
    assert shown.isprintable()
