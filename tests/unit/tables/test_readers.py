"""Reading of table files, and inference of their columns' types."""

import csv
import gzip
import sys
import zipfile

import openpyxl
import pytest

from mlstan import InputError
from mlstan.workflows.study_file import read_study_file
from tests.unit.tables.samples import PATIENTS, resolve_sites

CSV_TEXT = PATIENTS.to_csv(index=False, lineterminator="\n")
UNSPLIT_GAUSSIAN = {"name": "a", "split_by": None, "family": "gaussian"}


def write_csv(directory, text):
    path = directory / "patients.csv"
    path.write_bytes(text.encode())
    return path


def format_constant_mass_csv(mass, delimiter=","):
    return PATIENTS.assign(**{"body mass": mass}).to_csv(sep=delimiter)


def assert_matches_patients(learners):
    assert list(learners) == ["Tromsø", "東京"]
    learner = learners["東京"]
    assert learner.spec.coefficient_names == ["Intercept", "body mass", "arm[T.b]", "arm[T.c]"]
    assert learner.data["X"].tolist() == [[1, 55.5, 1, 0], [1, 64, 0, 1], [1, 90.75, 0, 1]]
    assert learner.data["y"].tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    "text",
    [
        CSV_TEXT,
        "\ufeff" + CSV_TEXT.replace("\n", "\r\n"),
        PATIENTS.to_csv(index=False, sep=";", decimal=","),
        PATIENTS.to_csv(index=False, decimal=","),
        PATIENTS.to_csv(sep="\t"),
        "Trial export\n\n" + CSV_TEXT.replace("\n", "\n,,,\n\n"),
        CSV_TEXT.replace(",", " , "),
        CSV_TEXT.replace("body mass", "Body Mass"),
        PATIENTS.assign(died=["Yes", "no", "NO", "yes", "TRUE", "false"]).to_csv(index=False),
        PATIENTS.assign(died=list("TFFTTF")).to_csv(index=False),
        PATIENTS.to_csv(index_label=False, sep=" ", quoting=csv.QUOTE_NONNUMERIC),
        PATIENTS.to_csv(index_label=False, quoting=csv.QUOTE_NONNUMERIC),
        CSV_TEXT.replace("died", "died,note"),
        f"```csv\n{CSV_TEXT}```\n",
        CSV_TEXT + "Source: registry, 2020\nAll weights in kg,,,\n",
        CSV_TEXT + "東京,na,a,1\n東京,60,n.a.,1\n東京,60,a,N/a\n",
        CSV_TEXT.replace("Tromsø", "TROMSØ", 1),
    ],
)
def test_reader_returns_same_data_for_each_csv_dialect(tmp_path, text):
    assert_matches_patients(resolve_sites(write_csv(tmp_path, text)))


def test_reader_returns_same_data_for_dataframe_workbook_and_parquet(tmp_path):
    workbook_path, parquet_path = tmp_path / "patients.xlsx", tmp_path / "patients.parquet"
    # A MultiIndex makes pandas merge the cells of each site.
    PATIENTS.set_index(["site", "body mass"]).to_excel(workbook_path, startrow=2)
    PATIENTS.to_parquet(parquet_path)
    for data in (
        PATIENTS,
        PATIENTS.convert_dtypes(),
        PATIENTS.set_index("site"),
        PATIENTS.to_dict("list"),
        workbook_path,
        parquet_path,
    ):
        assert_matches_patients(resolve_sites(data))


def test_reader_names_parquet_extra_if_pyarrow_is_missing(tmp_path, monkeypatch):
    PATIENTS.to_parquet(path := tmp_path / "patients.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match=r"patients\.parquet .*mlstan\[parquet\]"):
        resolve_sites(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV_TEXT.replace("82.0", "about 82"), "'about 82' at line 4"),
        (CSV_TEXT.replace("82.0", '"82,0"'), "not its decimal mark"),
        (CSV_TEXT.replace("82.0", "82,0"), "Line 4 .* has 5 cells"),
        (CSV_TEXT.replace("82.0", '"82.0'), "not valid CSV"),
        (CSV_TEXT.replace("body mass", "body_mass"), "Did you mean 'body_mass'"),
        (CSV_TEXT + "Total,424,,3\n", "sum of the other rows"),
        (CSV_TEXT.replace(",a,", ",B,"), "both 'B' and 'b'"),
        (CSV_TEXT.replace("a,1", "a,2"), "must be 0 or 1.* line 2"),
        (format_constant_mass_csv("70 kg"), "no units"),
        (format_constant_mass_csv("1,250", ";"), "decimals or thousands"),
        (format_constant_mass_csv("1.250", ";"), "decimals or thousands"),
        ("", "no columns"),
    ],
)
def test_reader_raises_if_csv_is_invalid_or_ambiguous(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        resolve_sites(write_csv(tmp_path, text))


def test_reader_uses_decimal_argument_if_mark_is_ambiguous(tmp_path):
    path = write_csv(tmp_path, format_constant_mass_csv("1,250", ";"))
    assert resolve_sites(path, decimal=",")["東京"].data["X"][0, 1] == 1.25


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('x,z\n"1,200",2.5\n950,1', [1200, 950]),
        ('x\n"1,200.5"\n"1,000"', [1200.5, 1000]),
        ('x\n"1,200,000"\n3', [1200000, 3]),
        ("x;z\n1 200,5;1\n1'000;1", [1200.5, 1000]),
        ("x\tunused\n1.200\t70,5\n950\t81", [1200, 950]),
        ("x;unused\n1,200;70,5\n950;81", [1.2, 950]),
        ("x\tunused\n1.200\t70.5\n950\t81", [1.2, 950]),
        ("x,z\n1.200,1\n2.345,1", [1.2, 2.345]),
    ],
)
def test_reader_infers_decimal_mark_and_thousands_separator(tmp_path, text, expected):
    learners = resolve_sites(write_csv(tmp_path, text), "x ~ 1", **UNSPLIT_GAUSSIAN)
    assert learners["a"].data["y"].tolist() == expected


@pytest.mark.parametrize(
    "text", ["x\tz\n1.200\t1\n950\t1", "x,z\n1.200,1\n950,1", 'x,z\n"1,200",1\n950,1']
)
def test_reader_requires_decimal_if_no_column_shows_it(tmp_path, text):
    path = write_csv(tmp_path, text)
    with pytest.raises(InputError, match=r"line 2 .* decimals or thousands"):
        resolve_sites(path, "x ~ 1", **UNSPLIT_GAUSSIAN)
    learners = resolve_sites(path, "x ~ 1", decimal="," if "." in text else ".", **UNSPLIT_GAUSSIAN)
    assert learners["a"].data["y"].tolist() == [1200, 950]


def test_reader_decompresses_gzip(tmp_path):
    path = tmp_path / "patients.csv.gz"
    path.write_bytes(gzip.compress(CSV_TEXT.encode()))
    assert_matches_patients(resolve_sites(path))
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="not gzipped"):
        resolve_sites(path)


def test_reader_ignores_hidden_sheet_and_reports_error_cell(tmp_path):
    PATIENTS.to_excel(path := tmp_path / "patients.xlsx", index=False)
    workbook = openpyxl.load_workbook(path)
    workbook.copy_worksheet(workbook.active).sheet_state = "hidden"
    workbook.save(path)
    assert_matches_patients(resolve_sites(path))
    workbook.active["C3"] = "#REF!"
    workbook.save(path)
    with pytest.raises(InputError, match="'arm' has the error #REF! at row 3"):
        resolve_sites(path)


def test_reader_repeats_merged_cells_of_ods(tmp_path):
    def format_cell(value, attributes=""):
        attributes += ' office:value-type="string"'
        return f"<table:table-cell {attributes}><text:p>{value}</text:p></table:table-cell>"

    rows = [list(map(format_cell, row)) for row in [PATIENTS.columns, *PATIENTS.to_numpy()]]
    rows[5][2] = format_cell("c", 'table:number-rows-spanned="2"')
    rows[6][2] = "<table:covered-table-cell/>"
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    empty_rows = '<table:table-row table:number-rows-repeated="2"><table:table-cell/>'
    content = empty_rows + "".join(f"</table:table-row><table:table-row>{''.join(x)}" for x in rows)
    with zipfile.ZipFile(path := tmp_path / "patients.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content {namespaces}><table:table table:name="data">{content}'
            "</table:table-row></table:table></office:document-content>",
        )
    assert_matches_patients(resolve_sites(path))


@pytest.mark.parametrize(
    ("rows", "lines"),
    [
        ("p1,1,2 p2,2,1 p3,3,5 Total,6,8", "line 5"),
        ("Overall,2,2.7 p1,1,2 p2,2,1 p3,3,5", "line 2"),
        ("p1,1,2 p2,2,1 p3,3,5 All,2,8", "line 5"),
        ("p1,1,2 p2,2,1 p3,3,5 Gesamt,6,8", "line 5"),
        ("p1,1,2 p2,2,1 Subtotal,3,3 p3,3,5 p4,4,1 Subtotal,7,6", "lines 4, 7"),
        ("a,1,2 a,2,1 b,3,5 b,4,1 Total,4,7 Total,6,2", "lines 6, 7"),
    ],
)
@pytest.mark.parametrize("arguments", [{"family": "gaussian"}, UNSPLIT_GAUSSIAN])
def test_partition_rejects_total_rows(tmp_path, rows, lines, arguments):
    path = write_csv(tmp_path, "\n".join(["site,x,y", *rows.split()]))
    with pytest.raises(InputError, match=f"at {lines} of .* sum of the other rows"):
        resolve_sites(path, "y ~ x", **arguments)


def test_partition_accepts_total_as_ordinary_level():
    table = PATIENTS.assign(site=["ALL", "Total", "AML", "ALL", "AML", "Total"])
    assert list(resolve_sites(table)) == ["ALL", "Total", "AML"]


@pytest.mark.parametrize("text", ['"",from,to\n1,Tromsø,東京', "from,to,note\nTromsø,東京,checked"])
def test_edges_file_may_have_row_numbers_or_remarks(tmp_path, text):
    write_csv(tmp_path, CSV_TEXT)
    (tmp_path / "edges.csv").write_text(text, encoding="utf-8")
    (path := tmp_path / "study.toml").write_text(
        'learners = [{ split_by = "site", data = "patients.csv", formula = "died ~ 1" }]\n'
        'links = [{ share = "Intercept", edges = "edges.csv" }]\n'
    )
    (link,) = read_study_file(path)["links"]
    assert list(map(list, link.edges)) == [["Tromsø", "東京"]]
