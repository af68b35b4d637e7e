"""Whoever could use a file can use the one that replaces it."""

import errno
import os
import struct
import sys
from contextlib import suppress

_READ_AND_WRITE = 0o6

# Linux's access control list is a header, and then entries of a tag, rights and an id.
_ACL = "system.posix_acl_access"
_ACL_HEADER = 4
_ACL_ENTRY = struct.Struct("<HHI")
_NAMED_USER = 2


def _copy_acl(path: str, descriptor: int, old: os.stat_result) -> bool:
    """Copy the file's list if it has one, and name its owner there in case the owner changes."""
    if sys.platform == "linux":
        with suppress(OSError):
            acl = os.getxattr(path, _ACL)
            entries = _ACL_ENTRY.iter_unpack(acl[_ACL_HEADER:])
            rights = {(tag, who): allowed for tag, allowed, who in entries}
            if os.fstat(descriptor).st_uid != old.st_uid:
                rights[_NAMED_USER, old.st_uid] = old.st_mode >> 6 & _READ_AND_WRITE
            packed = [_ACL_ENTRY.pack(tag, rights[tag, who], who) for tag, who in sorted(rights)]
            os.setxattr(descriptor, _ACL, acl[:_ACL_HEADER] + b"".join(packed))
            return True
    return False


def _may_be_member(user: int, group: int) -> bool:
    import pwd  # Windows lacks it.

    try:
        account = pwd.getpwuid(user)
    except KeyError:  # A container seldom knows the users of its host.
        return True
    return group in os.getgrouplist(account.pw_name, account.pw_gid)


def _who_is_shut_out(old: os.stat_result, new: os.stat_result) -> str:
    owner, group, others = (old.st_mode >> shift & _READ_AND_WRITE for shift in (6, 3, 0))
    # Root needs no rights, and its group is what a file has when nobody has chosen one.
    if old.st_gid not in (new.st_gid, 0) and group & ~others:
        return f"its group ({old.st_gid})"
    if old.st_uid in (new.st_uid, 0):
        return ""
    left_to_owner = group if _may_be_member(old.st_uid, new.st_gid) else others
    return f"its owner ({old.st_uid})" if owner & ~left_to_owner else ""


def keep_access(path: str, descriptor: int) -> None:
    """Give a new file the owner and group of `path`, or refuse it if it would shut them out."""
    if sys.platform == "win32":
        return
    old = os.stat(path)
    # Any member may set the group, but only root may set the owner.
    with suppress(OSError):
        os.fchown(descriptor, -1, old.st_gid)
        os.fchown(descriptor, old.st_uid, -1)
    if _copy_acl(path, descriptor, old):
        return
    if who := _who_is_shut_out(old, os.fstat(descriptor)):
        reason = (
            f"Replacing this file would shut out {who}, so it was left as it is. Write to another "
            "file, or give this one a group that both you and its owner are in"
        )
        raise PermissionError(errno.EPERM, reason, path)
