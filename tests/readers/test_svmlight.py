import bz2
import gzip
import io
import lzma
import tarfile
import tracemalloc
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from tqdm import tqdm

from fastmoc import read_svmlight, read_svmlight_blocks
from fastmoc.readers.chunks import SvmlightError
from fastmoc.readers.layout import ReadOptions
from fastmoc.readers.svmlight import SvmlightReader

PLAIN = "1 1:2 3:4\n-1 2:5\n"


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    folder = tmp_path_factory.mktemp("svmlight")

    def write(text, name="data.txt"):
        (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return folder / name

    return write


def entries(matrix):
    return matrix.shape, matrix.indptr.tolist(), matrix.indices.tolist(), matrix.data.tolist()


def dense(matrix):
    return (matrix.toarray() if sparse.issparse(matrix) else matrix).tolist()


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN.rstrip(),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace(" ", "\t"),
        "\ufeff" + PLAIN,
        "1 qid:a7 1:2 3:4\n-1 qid:a7 2:5\n",
        b"# caf\xe9\n\n +1.0 qid:7 3:4. 1:.2E1 # 9:9\n \n-1 2:+5#\n\n",
    ],
)
def test_spellings(write, text):
    X, y = read_svmlight(write(text))
    assert (dense(X), dense(y)) == ([[2, 0, 4], [0, 5, 0]], [1, -1])
    assert (X.indices.dtype, X.indptr.dtype, y.dtype) == (np.int32, np.int32, np.int64)
    assert X.has_canonical_format


@pytest.mark.parametrize(
    "name", ["heart_scale", "rcv1_binary_100.txt", "yeast_multilabel_test.txt"]
)
def test_real_files_match_scikit_learn(real_data, name):
    path = real_data / "svmlight" / name
    X, y = read_svmlight(path)
    X_peer, y_peer = load_svmlight_file(path, multilabel=sparse.issparse(y))
    assert dense(X) == dense(X_peer)
    assert ([tuple(row.indices) for row in y] if sparse.issparse(y) else list(y)) == list(y_peer)


def test_values_are_correctly_rounded(write):
    random = np.random.default_rng(0)
    floats = np.r_[random.random(10000), 10 ** random.uniform(-323, 308, 10000)]
    words = [f"{x:.{digits}g}" for x in floats for digits in (6, 16, 17, 19, 25)]
    words += [
        f"{2**power + 2 ** (power - 53)}{end}" for power in range(53, 90) for end in ("", ".01")
    ]
    words += ["-0", "0e999", "1e-400", "0." + "0" * 400 + "1e401", "1.7976931348623157e308"]
    X, _ = read_svmlight(write("".join(f"1 1:{word}\n" for word in words)))
    assert X.data.tobytes() == np.array([float(word) for word in words]).tobytes()


def test_labels(write):
    assert dense(read_svmlight(write(f"{2**53 + 1} 1:1\n2.0\n"))[1]) == [2**53 + 1, 2]
    assert dense(read_svmlight(write("0.5 1:1\n2\n"))[1]) == [0.5, 2]
    assert dense(read_svmlight(write("0, 2 1:1\n1, 2:1\n"))[1]) == [[1, 0, 1], [0, 1, 0]]
    Y = read_svmlight(write("2,0,2 1:1\n 2:1\n \n\n1\n"))[1]
    assert dense(Y) == [[1, 0, 1], [0, 0, 0], [0, 0, 0], [0, 1, 0]]


def test_header(write):
    X, Y = read_svmlight(write("# note\n1 3 2\n0 1:5\n"))
    assert (dense(X), dense(Y)) == ([[0, 5, 0]], [[1, 0]])


def test_test_file_keeps_the_training_columns(write):
    train = write("0,1 0:1 2:1\n", "train.txt")
    for text in "0 1:7\n", "0,5 1:7 9:1\n":
        X, Y = read_svmlight(write(text), like=train)
        assert (dense(X), dense(Y)) == ([[0, 7, 0]], [[1, 0]])
    with pytest.raises(ValueError, match="pass zero_based=False"):
        read_svmlight(write("0 1:7\n"), n_features=3)
    X, _ = read_svmlight(write(PLAIN), n_features=2, zero_based=False)
    assert dense(X) == [[2, 0], [0, 5]]


@pytest.mark.parametrize(
    ("line", "options", "cause"),
    [
        ("spam 1:1", {}, "label 'spam' is not a number"),
        ("1 2 3:1", {}, "expected index:value"),
        ("1 2:1 1:1 2:3", {}, "feature 2 appears twice"),
        ("1 -2:1", {}, "not a whole number"),
        (f"1 {2**40}:1", {}, "over the limit"),
        (f"1 {2**31}:1", {}, "over the limit"),
        (f"{2**63} 1:1", {}, "64 bits"),
        ("1 1:nan", {}, "not finite"),
        ("1 1:0,5", {}, "not a number"),
        ("1 1:1e999", {}, "too large for float64"),
        ("1 1:1e39", {"dtype": np.float32}, "too large for float32"),
        ("1 0:1", {"zero_based": False}, "pass zero_based=True"),
        ("1,2 1:1", {"multilabel": False}, "several labels"),
        ("1,-2 1:1", {}, "multi-label file requires"),
        ("1\0", {}, "not UTF-8"),
        ("1\xa01:1", {}, "unusual space"),
        ("1,1:0.5,2:1", {}, "joins several words"),
        ("1:2 qid:3 4:1", {}, "label:weight"),
        ("-1:2 1:1", {}, "label:weight"),
        ("1:2 1:1", {}, "label:weight"),
        ("__label__spam cheap pills", {}, "fastText's format.*--text and --label"),
        ("3 cheap\xa0pills __label__spam", {}, "fastText's format"),
    ],
)
def test_errors_name_file_line_and_cause(write, line, options, cause):
    path = write(f"1 1:1\n\n{line}\n")
    for read in (
        lambda: read_svmlight(path, **options),
        read_svmlight_blocks(path, return_y=True, block_size=1, **options),
    ):
        with pytest.raises(ValueError, match=f"data.txt, line 3: .*{cause}"):
            list(read())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# nothing\n", "no rows"),
        ("1,0,3\n2,5,1\n", "not an svmlight file"),
        ("1:5 2:1\n0:1 2:1\n", "label:weight"),
        ("5:1 2:1 7:1\n3:2 4:1\n", "label:weight"),
        ("2 3 2\n0 1:5\n", "promises 2 rows"),
        ("1 3 2\n0 3:5\n", "beyond the header"),
        ("1 3 2\n2 1:5\n", "as the header requires"),
    ],
)
def test_faults_of_the_whole_file(write, text, cause):
    with pytest.raises(ValueError, match=cause):
        read_svmlight(write(text))


@pytest.mark.filterwarnings("error")
def test_rows_without_labels_are_not_taken_for_weighted_ones(write):
    for text in (
        "1:5 2:1\n3:1\n",
        " 1:5 2:1\n 0:1 2:1\n",
        "0:1 2:1\n0:2 1:1\n",
        "3:1 2:1 1:1\n4:1\n",
        "1:1 7:1\n2:1 9:1\n3:1 8:1\n" * 4,
    ):
        assert read_svmlight(write(text))[0].nnz == text.count(":")
    X, _ = read_svmlight(write("1:5 2:1\n0:1 2:1\n"), multilabel=True)
    assert dense(X) == [[0, 5, 1], [1, 0, 1]]


@pytest.mark.parametrize(
    "text",
    [
        "0 2:1\n1:5 2:1\n0 3:1\n",
        "0 2:1\n1:1 2:1\n",
        "1 2:1 9:1\n7:2.5 8:1\n" * 3,
        "1 9:1\n2:3 9:1\n3:2 8:1\n",
        "1:0.5 7:1\n2:2 9:1\n3:1 8:1\n" * 4,
        "1:1 7:0.5\n2:1 9:2\n3:1 8:1\n" * 4,
        "1:5 2:1\n0:1 1:1\n",
        "1:1 2:1\n0:1 2:1\n",
        "1:2 9:1 4:1\n0:1 7:1 3:1\n",
        "1:2 9:1 4:1\n2:1 7:1 5:1\n3:1 8:1\n" * 4,
    ],
)
def test_weights_on_some_labels_or_all_are_refused(write, text):
    with pytest.raises(ValueError, match=r"label:weight.*pass multilabel=True"):
        read_svmlight(write(text))
    with pytest.raises(ValueError, match=r"label:weight.*pass multilabel=True"):
        list(read_svmlight_blocks(write(text), block_size=1)())


def test_a_header_of_rows_and_columns(write):
    X, Y = read_svmlight(write("2 4\n1:5\n0:1 2:3\n"))
    assert (dense(X), Y.shape) == ([[0, 5, 0, 0], [1, 0, 3, 0]], (2, 0))
    assert dense(read_svmlight(write("2 4\n1 1:5\n-1 2:3\n"))[1]) == [1, -1]
    with pytest.raises(ValueError, match="promises 3 rows"):
        read_svmlight(write("3 4\n1:5\n"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("zero_based", [True, False])
def test_a_files_own_comment_overrules_that_of_another(write, zero_based):
    rows, train, test = [[0, 1, 2], [0, 3, 0]], write("", "train"), write("", "test")
    dump_svmlight_file(rows, [1, 0], str(train), comment="mine", zero_based=zero_based)
    dump_svmlight_file(rows, [1, 0], str(test), comment="mine", zero_based=not zero_based)
    assert dense(read_svmlight(test, like=train)[0]) == rows
    assert dense(*read_svmlight_blocks(test, like=train)()) == rows
    for files, like in ([train, test], None), ([test, write("1 1:1\n")], train):
        with pytest.raises(ValueError, match=r"from 0, and .* from 1"):
            read_svmlight(files, like=like)


def test_index_zero_under_a_comment_that_denies_it(write):
    with pytest.raises(ValueError, match=r"line 2: feature index 0.*correct the comment"):
        read_svmlight(write("# Column indices are one-based\n1 0:1\n"))


def test_rows_with_no_feature_in_range_are_warned_of(write):
    with pytest.warns(UserWarning, match="every feature lies beyond the 3"):
        assert read_svmlight(write("1 4:1\n"), n_features=3, zero_based=False)[0].nnz == 0


def test_cost_does_not_follow_the_largest_number(write):
    path, largest = write(f"1,{2**31 - 2} 1:1 {2**31 - 1}:2\n0 2:1\n"), 2**31 - 1
    read_svmlight(path)  # Compiles.
    tracemalloc.start()
    X, Y = read_svmlight(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (X.shape, Y.shape, Y.indices.tolist()) == (
        (2, largest),
        (2, largest),
        [1, largest - 1, 0],
    )
    assert peak < 2**22


@pytest.mark.parametrize("zero_based", [True, False])
def test_the_comment_of_scikit_learn_gives_the_base(write, zero_based):
    rows, path = [[0, 1, 2], [0, 3, 0]], write("")
    dump_svmlight_file(rows, [1, 0], str(path), comment="mine", zero_based=zero_based)
    assert dense(read_svmlight(path)[0]) == dense(read_svmlight(path, n_features=3)[0]) == rows
    with pytest.warns(UserWarning, match="line 2: the comment says"):
        read_svmlight(path, zero_based=not zero_based)


def test_an_archive_is_to_be_unpacked(write, tmp_path):
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as archive:
        archive.add(write(PLAIN), "my data")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("data", PLAIN)
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="unpack"):
            read_svmlight(path)


@pytest.mark.parametrize("kind", ["bytes", "text", "gzip"])
def test_an_open_file_is_read_from_its_position_and_left_open(write, kind):
    text = "title\n# é\r\n" + PLAIN.replace("\n", "\r\n")
    opened = {
        "bytes": lambda: io.BytesIO(text.encode()),
        "text": lambda: io.StringIO(text),
        "gzip": lambda: gzip.open(write(gzip.compress(text.encode()), "a.gz")),  # noqa: SIM115
    }
    with opened[kind]() as file:
        file.readline()
        blocks = read_svmlight_blocks(file, block_size=1)
        for X in read_svmlight(file)[0], sparse.vstack(list(blocks())):
            assert dense(X) == [[2, 0, 4], [0, 5, 0]]
        assert not file.closed


def test_the_parts_of_a_folder_share_one_layout(tmp_path):
    parts = {"part-10": "1,2 0:3\n", "part-2": "1 2:5", "part-3": "", "_SUCCESS": "x", ".crc": "x"}
    for name, text in parts.items():
        (tmp_path / name).write_text(text)
    for files in tmp_path, [tmp_path / "part-2", tmp_path / "part-10"]:
        X, Y = read_svmlight(files)
        assert (dense(X), dense(Y)) == ([[0, 0, 5], [3, 0, 0]], [[0, 1, 0], [0, 1, 1]])
    for text, cause in ("1 1:x", "part-3, line 1"), ("1,0,2\n", "part-3: no row has a feature"):
        (tmp_path / "part-3").write_text(text)
        with pytest.raises(ValueError, match=cause):
            read_svmlight(tmp_path)


def test_a_single_pass_never_drops_a_row_silently(write):
    options = ReadOptions(zero_based=False, n_features=2, skip_labels=True)
    path = write("doc#1 1:1\n \n2:1\n")
    assert dense(*SvmlightReader(path, options).stream_features()) == [[1, 0], [0, 0], [0, 1]]
    with pytest.raises(ValueError, match=r"line 3: .*pass multilabel=True"):
        list(SvmlightReader(path, options, block_size=1).stream_features())


def test_line_limit(write, monkeypatch):
    monkeypatch.setattr("fastmoc.readers.chunks.MAX_LINE_LENGTH", 9)
    assert len(list(read_svmlight_blocks(write(PLAIN), block_size=4)())) == 2
    with pytest.raises(ValueError, match="line 3: the line is over the limit"):
        list(read_svmlight_blocks(write(PLAIN + "1 1:2 3:45\n"), block_size=4)())


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compression(write, suffix, module):
    packed, bar = module.compress(PLAIN.encode()), tqdm(file=io.StringIO())
    file = SvmlightReader(write(packed, f"a.{suffix}"), ReadOptions(), progress=lambda total: bar)
    assert dense(file.read()[1]) == [1, -1]
    assert bar.n == len(packed)
    for broken in packed[:-9], packed[:12] + bytes(8) + packed[20:], PLAIN:
        with pytest.raises(ValueError, match="truncated or corrupt"):
            read_svmlight(write(broken, f"a.{suffix}"))


def test_a_change_between_passes_is_refused(write):
    blocks = read_svmlight_blocks(write(PLAIN))
    assert dense(sparse.vstack(list(blocks()))) == [[2, 0, 4], [0, 5, 0]]
    write("1 0:1\n")
    with pytest.raises(ValueError, match="changed"):
        list(blocks())


PIECES = ["\n", "\n1", "\n0,2", "\n.5", " 0:1", " 1:2", " 7:1e-3", " qid:1"] * 4 + [
    *" \r\t#:,.e-q9é"
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join), st.integers(1, 30))
def test_any_text_reads_alike_whole_and_in_blocks(write, text, block_size):
    path = write(text)
    blocks = read_svmlight_blocks(path, return_y=True, block_size=block_size)
    try:
        X, y = read_svmlight(path)
    except SvmlightError:
        with pytest.raises(SvmlightError, match=r"\A.*data\.txt.*\Z"):
            list(blocks())
        return
    X.check_format(full_check=True)
    X_blocks, y_blocks = zip(*blocks(), strict=True)
    assert entries(sparse.vstack(X_blocks)) == entries(X)
    if sparse.issparse(y):
        assert entries(sparse.vstack(y_blocks)) == entries(y)
    else:
        assert np.concatenate(y_blocks).tolist() == y.tolist()
    assert {block.dtype for block in y_blocks} == {y.dtype}
    assert X.shape[0] == y.shape[0]
