import contextlib
import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compilebench.errors import UserError
from compilebench.runs.tables import read_table

LAYOUT = ("name", "speedup")
CLEAN = "name,speedup,graph_breaks\nresnet,1.25,0\nvit,0.5,3\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "t.csv"

    def read(content, layout=LAYOUT, **options):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, layout, **options)

    return read


def values(table):
    return [
        (name, line.number("speedup"), line.count("graph_breaks")) for name, line in table.by("name").items()
    ]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.replace(",", "\t"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("1.25", '"1,25"').replace("0.5", ".5").replace(",3", ",3.0"),
        CLEAN.replace("name,speedup,graph_breaks", "Name,SPEEDUP,Graph Breaks"),
        CLEAN.replace(",", " ,\u00a0"),
        CLEAN.replace("\n", "\n\n,,\n \n"),
        CLEAN.replace("\n", ",,\n"),
        '"Nightly" results, CPU\nlast week,,\n\n' + CLEAN,
        '"Columns:\nname,speedup\nand more"\n' + CLEAN,
        'Nightly;"old rows:\nbert,1,0\n"\n' + CLEAN,
        '"Nightly results\n' + CLEAN.replace("vit", '"vit"'),
        'name,"graph\r\nbreaks",speedup\nresnet,0,1.25\nvit,3,0.5\n',
        CLEAN.replace("vit", "name,speedup,graph_breaks\nvit"),
        "graph_breaks,,name,speedup\n0,,resnet,125E-2\n3,,vit,0.5\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, text):
    assert values(read(text)) == [("resnet", 1.25, 0), ("vit", 0.5, 3)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no header row with the columns name and speedup"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN + "bert,1,5,0\n", "line 4: this row has more cells"),
        (CLEAN + "\n\nbert,fast,0\n", "line 6: speedup is 'fast'"),
        (CLEAN + "bert,-1,0\n", "line 4: speedup is '-1'"),
        (CLEAN + "bert,1e999,0\n", "line 4: speedup is '1e999'"),
        (CLEAN + "bert,1,0.5\n", "line 4: graph_breaks is '0.5', which is not a whole number"),
        (CLEAN + ",1,0\n", "line 4: name is empty"),
        (CLEAN + "vit,1,0\n", "line 4: vit is on line 3 too"),
        (CLEAN.replace("resnet", '"resnet'), "line 2: this is not valid CSV"),
        ('"A\ntitle"\n"be\nrt",1,0\n' + CLEAN, "line 3: this looks like a row.* on line 5"),
        ("bert,1,0\n" + CLEAN, "line 1: this looks like a row"),
        ("name,speedup,Speedup\n", "line 1: the column speedup is there twice"),
        ("name;speedup\nvit;1.234\n", "line 2: speedup is '1.234', which could be 1.234 or 1234"),
        ('name,speedup\nvit,"1,234"\n', "line 2: speedup is '1,234', which could be"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused_with_the_cause(read, content, message):
    with pytest.raises(UserError, match=f"t.csv.*{message}"):
        values(read(content))


@pytest.mark.parametrize(
    ("other", "text", "value"),
    [("0,5", "1,234", 1.234), ("0,5", "1.234", 1234), ("0.5", "1,234", 1234), ("", "1.234,5", 1234.5)],
)
def test_the_rest_of_the_file_settles_what_a_mark_means(read, other, text, value):
    assert read(f"name;speedup\na;{other}\nb;{text}\n").lines[1].number("speedup") == value


@pytest.mark.parametrize(
    "text",
    [
        *("a,8\nb,16\n", "Name;Size\na;8\nb;16", "Sizes\t\n\na\t8\nb\t16\n"),
        *('"a\n",8\nb,16\n', '"\na";"8\n"\nb;16\n', '"Sizes for\nc,4\nand d"\na,8\nb,16\n'),
    ],
)
def test_a_header_may_be_optional(read, text):
    table = read(text, ("name", "size"), header_optional=True)
    assert {name: line.count("size") for name, line in table.by("name").items()} == {"a": 8, "b": 16}


names = st.text('ab ,;\t"é/=\n', max_size=8).map(lambda text: f"m{text}x")


@given(
    rows=st.dictionaries(names, st.floats(0, 1e6).map(lambda value: round(value, 6)), max_size=6),
    delimiter=st.sampled_from(",;\t"),
    mark=st.sampled_from(".,"),
    ending=st.sampled_from(["\n", "\r\n", "\n\n\n\n"]),
    top=st.sampled_from(["", "\ufeff", "A title\n", "\n\n", '"A\nname,speedup\ntitle"\n']),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_way_of_saving_a_table_reads_back(read, rows, delimiter, mark, ending, top, quoting):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=ending, quoting=quoting)
    writer.writerows([LAYOUT, *((name, f"{value:.6f}".replace(".", mark)) for name, value in rows.items())])
    assert values(read(top + text.getvalue())) == [(name, value, None) for name, value in rows.items()]


@given(body=st.text("019.,;e+-\"' \n\r\0a", max_size=40), optional=st.booleans(), header=st.booleans())
def test_anything_else_gives_sane_numbers_or_a_message(read, body, optional, header):
    with contextlib.suppress(UserError):
        table = read("name,speedup\n" * header + body, header_optional=optional)
        assert all(value is None or 0 <= value < 1e30 for _, value, _ in values(table))
