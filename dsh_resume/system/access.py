"""Keeps a file to its owner on Windows, which has access lists in place of modes."""

import sys
from functools import cache
from pathlib import Path

if sys.platform == "win32":
    import ctypes
    from ctypes import byref, c_void_p, wintypes

    _ACCESS_LIST = 0x4  # DACL_SECURITY_INFORMATION
    _QUERY, _TOKEN_USER = 0x8, 1
    _advapi, _kernel = ctypes.WinDLL("advapi32"), ctypes.WinDLL("kernel32")

    def make_private(path: Path) -> None:
        """Give access to the user and the system alone, where the file system has access lists."""
        _advapi.SetFileSecurityW(str(path), _ACCESS_LIST, _descriptor("OICI" if path.is_dir() else ""))

    @cache
    def _descriptor(inheritance: str) -> c_void_p:
        descriptor = c_void_p()
        text = "D:P" + "".join(f"(A;{inheritance};FA;;;{who})" for who in (_user_id(), "SY"))
        if not _advapi.ConvertStringSecurityDescriptorToSecurityDescriptorW(text, 1, byref(descriptor), None):
            raise ctypes.WinError()
        return descriptor

    def _user_id() -> str:
        """Return the user's SID. "The owner" would not do: that of an elevated process's files is a group."""
        token, size, text = wintypes.HANDLE(), wintypes.DWORD(), wintypes.LPWSTR()
        user = ctypes.create_string_buffer(256)
        if not _advapi.OpenProcessToken(c_void_p(-1), _QUERY, byref(token)):
            raise ctypes.WinError()
        try:
            if not (
                _advapi.GetTokenInformation(token, _TOKEN_USER, user, len(user), byref(size))
                and _advapi.ConvertSidToStringSidW(c_void_p.from_buffer(user), byref(text))
            ):
                raise ctypes.WinError()
        finally:
            _kernel.CloseHandle(token)
        return str(text.value)

else:

    def make_private(path: Path) -> None:
        """Do nothing, since the mode with which a file is created has done it."""
