"""A save shuts nobody out."""

import os
import struct
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from fastmoc.records.atomic import atomic_write, locked

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid() != 0, reason="needs root on Linux, to play other users"
)
# Every system knows this user, who is not in the team.
NOBODY = 65534
ANN, BOB, TEAM = 61001, 61002, 61003


@pytest.fixture
def path():
    """In a folder that all may change, which pytest's own are not."""
    with TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        (path := Path(folder, "shared")).write_bytes(b"old")
        with locked(path):  # The others may be unable to import what this needs.
            pass
        for lock in set(path.parent.iterdir()) - {path}:
            lock.unlink()
        yield path


@contextmanager
def acting_as(user, *groups):
    own_groups, own_group, umask = os.getgroups(), os.getegid(), os.umask(0o077)
    os.setgroups(groups)
    os.setegid(user)
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(own_group)
        os.setgroups(own_groups)
        os.umask(umask)


def share(path, owner, group, mode):
    os.chown(path, owner, group)
    path.chmod(mode)


def access(path):
    found = path.stat()
    return found.st_uid, found.st_gid, found.st_mode & 0o777


def change(path, content=b"new"):
    with locked(path), atomic_write(path) as file:
        file.write(content)


@pytest.mark.parametrize("user", [0, ANN])
def test_the_owner_and_the_group_stay(path, user):
    share(path, ANN, TEAM, 0o640)
    with acting_as(user, TEAM):
        change(path)
    assert (access(path), path.read_bytes()) == ((ANN, TEAM, 0o640), b"new")


def test_a_file_that_is_shared_after_its_first_save_serves_the_whole_group(path):
    share(path, ANN, ANN, 0o600)
    with acting_as(ANN, TEAM):
        change(path)
        share(path, ANN, TEAM, 0o660)
    for user in BOB, ANN:
        with acting_as(user, TEAM):
            change(path, path.read_bytes() + b"er")
        assert access(path) == (user, TEAM, 0o660)
    assert path.read_bytes() == b"newerer"


@pytest.mark.parametrize(
    ("owner", "groups", "who"), [(BOB, [], "its group"), (NOBODY, [TEAM], "its owner")]
)
def test_a_save_that_would_shut_someone_out_is_refused(path, owner, groups, who):
    share(path, owner, TEAM, 0o660)
    with acting_as(BOB, *groups), pytest.raises(PermissionError, match=f"shut out {who}"):
        change(path)
    assert (access(path), path.read_bytes()) == ((owner, TEAM, 0o660), b"old")


@pytest.mark.parametrize(("group", "mode"), [(TEAM, 0o644), (0, 0o660)])
def test_a_group_that_loses_nothing_does_not_stop_a_save(path, group, mode):
    share(path, BOB, group, mode)
    with acting_as(BOB):
        change(path)
    assert path.read_bytes() == b"new"


def test_an_access_control_list_goes_on_serving_its_users_and_the_owner(path):
    share(path, ANN, ANN, 0o600)
    # As `setfacl -m u:bob:rw` writes it.
    entries = (1, 6, -1), (2, 6, BOB), (4, 0, -1), (16, 6, -1), (32, 0, -1)
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path, "system.posix_acl_access", acl)
    except OSError:
        pytest.skip("this file system has no access control lists")
    for user in BOB, ANN, BOB:
        with acting_as(user):
            change(path, path.read_bytes() + b"er")
    assert path.read_bytes() == b"oldererer"
    with acting_as(NOBODY), pytest.raises(PermissionError):
        path.read_bytes()
