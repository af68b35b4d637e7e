import errno
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from fastmoc import Background, load, save
from fastmoc.records.atomic import atomic_write, locked

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes, links and pipes")


def write(path, content=b"new", error=None):
    with atomic_write(path) as file:
        file.write(content)
        if error:
            raise error


@pytest.mark.parametrize("name", ["model", "a b.é", "n" * 255])
def test_the_path_is_used_as_given(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with atomic_write(name, "w") as file:
        file.write("ν\n")
        assert not os.path.exists(name)
    assert os.listdir() == [name]
    assert (tmp_path / name).read_bytes() == "ν\n".encode()


@pytest.mark.parametrize("error", [OSError(28, "No space left"), KeyboardInterrupt()])
def test_a_failure_leaves_the_folder_as_it_was(tmp_path, error):
    (tmp_path / "old").write_bytes(b"old")
    for name in ("old", "new"):
        with pytest.raises(type(error)):
            write(tmp_path / name, error=error)
    assert os.listdir(tmp_path) == ["old"]
    assert (tmp_path / "old").read_bytes() == b"old"


def test_errors_name_the_path_that_was_asked_for(tmp_path):
    with pytest.raises(FileNotFoundError) as caught:
        write(tmp_path / "absent" / "model")
    assert caught.value.filename == str(tmp_path / "absent" / "model")
    for folder in (tmp_path, f"{tmp_path}/absent/"):
        with pytest.raises(OSError, match=tmp_path.name):
            write(folder)
    assert not os.listdir(tmp_path)


@posix_only
def test_permissions_are_those_that_open_gives(tmp_path):
    plain, path = tmp_path / "plain", tmp_path / "model"
    plain.write_bytes(b"")
    write(path)
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    write(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


@posix_only
def test_a_read_only_file_is_refused(tmp_path):
    write(path := tmp_path / "model", b"old")
    path.chmod(0o444)
    if os.access(path, os.W_OK):
        pytest.skip("this user may write to any file")
    with pytest.raises(PermissionError):
        write(path)
    assert path.read_bytes() == b"old"


@posix_only
def test_links_and_pipes_are_written_through(tmp_path):
    link, pipe = tmp_path / "link", tmp_path / "pipe"
    link.symlink_to("target")
    write(link)
    assert link.is_symlink()
    assert (tmp_path / "target").read_bytes() == b"new"

    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write(pipe)
        assert reader.read() == b"new"
    assert pipe.is_fifo()


@posix_only
@pytest.mark.parametrize("is_linked", [False, True])
def test_a_descriptor_is_written_where_it_stands(tmp_path, is_linked):
    (log := tmp_path / "log").write_bytes(b"old ")
    with log.open("ab") as file:
        (link := tmp_path / "link").symlink_to(path := f"/dev/fd/{file.fileno()}")
        write(link if is_linked else path)
        file.write(b" more")
    assert log.read_bytes() == b"old new more"


@posix_only
def test_an_archive_survives_a_descriptor_that_appends(tmp_path):
    with (tmp_path / "log").open("ab") as log:
        save(Background.from_data([[0.0], [2.0]]), f"/dev/fd/{log.fileno()}")
    assert load(tmp_path / "log").mean == [1]


@pytest.mark.parametrize("number", [errno.EBUSY, errno.EROFS, errno.EACCES])
def test_a_file_that_cannot_be_replaced_is_left_as_it_was(tmp_path, monkeypatch, number):
    def refuse(source, target):
        raise OSError(number, os.strerror(number), source, None, target)

    write(path := tmp_path / "model", b"old")
    monkeypatch.setattr(os, "rename", refuse)
    with pytest.raises(OSError, match=r"left as it is.*mount the folder.*model"):
        write(path)
    assert (os.listdir(tmp_path), path.read_bytes()) == (["model"], b"old")


@posix_only
def test_a_full_disk_leaves_the_old_file_and_no_other(tmp_path):
    import resource

    write(path := tmp_path / "model", b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            write(path, bytes(200))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (os.listdir(tmp_path), path.read_bytes()) == (["model"], b"old")


@pytest.mark.parametrize("is_new", [False, True])
def test_the_holder_of_a_lock_does_not_undo_a_later_write(tmp_path, is_new):
    path = tmp_path / "model"
    if not is_new:
        write(path, b"first")
    with locked(path), ThreadPoolExecutor() as other:
        other.submit(write, path, b"later").result()
        with pytest.raises(ValueError, match="written by another program meanwhile"):
            write(path, b"stale")
    assert path.read_bytes() == b"later"
    with locked(path):
        write(path, b"again")
    assert path.read_bytes() == b"again"
