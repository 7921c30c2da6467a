"""Files in the age format, which the `age` program reads and writes too."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, BinaryIO

import pyrage

from dsh_resume.errors import DshError, os_errors

PASSPHRASE_LIMIT = 256 << 20
"""pyrage streams only with keys. With a passphrase it holds the whole file in memory."""

_MAGIC = b"age-encryption.org/"
_ARMOR = b"-----BEGIN AGE ENCRYPTED FILE-----"
_SCRYPT = re.compile(rb"age-encryption\.org/v1\n-> scrypt \S+ (\d{1,9})\n")
_HEAVIEST_SCRYPT = 21  # 2 GB of memory; `age` writes 18, and pyrage what takes a second
_LONGEST_HEADER = _LONGEST_KEY_FILE = 1 << 20
_KEYS = "Give a public key that starts with age1, ssh-ed25519 or ssh-rsa, or a file of such keys."


class Locked(DshError):
    """No key or passphrase that was given opens the file, or it is damaged."""

    kind = "locked"


class Recipients:
    """Public keys, each given as itself or as a file with one to a line, which `locate` finds."""

    def __init__(self, given: Iterable[str], locate: Callable[[str], Path] = Path) -> None:
        self.keys = [key for each in given for key in _public_keys(each.strip(), locate)]
        self._parsed = [_recipient(key) for key in self.keys]

    def encrypt(self, source: BinaryIO, target: BinaryIO) -> None:
        try:
            pyrage.encrypt_io(source, target, self._parsed)
        except pyrage.EncryptError as error:
            raise DshError(f"Cannot encrypt: {error}.", hint="Check the keys, and the free space.") from error


class Passphrase:
    """Encrypts as `Recipients` does."""

    def __init__(self, words: str) -> None:
        if not words or not words.isprintable():
            raise DshError("The passphrase is empty, or is not printable text.", hint="Choose a few words.")
        self.words = words

    def encrypt(self, source: BinaryIO, target: BinaryIO) -> None:
        plain = source.read(PASSPHRASE_LIMIT + 1)
        if len(plain) > PASSPHRASE_LIMIT:
            message = f"A passphrase encrypts up to {PASSPHRASE_LIMIT >> 20} MB, and this is more."
            raise DshError(message, hint="Encrypt to a key with --recipient.")
        target.write(pyrage.passphrase.encrypt(plain, self.words))


class Identities:
    """The private keys in files that `age-keygen` or `ssh-keygen` wrote."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._parsed = [identity for file in files for identity in _identities(file)]

    def decrypt(self, source: BinaryIO, target: BinaryIO, name: str) -> None:
        """`name` is the source's, for errors. If this raises, `target` holds a part that must not be used."""
        if not self._parsed:
            raise Locked(f"{name} is encrypted to a key.", hint="Give the private key's file with --identity.")
        try:
            pyrage.decrypt_io(source, target, self._parsed)
        except (pyrage.DecryptError, OSError) as error:
            if "No matching keys" in str(error):
                message = f"{name} is encrypted to none of the given keys."
                raise Locked(message, hint="Give another --identity, or send its sender your public key.") from error
            raise _damaged(name, error) from error


def is_encrypted(source: BinaryIO) -> bool:
    return _peek(source, len(_ARMOR)).startswith((_MAGIC, _ARMOR))


def decrypt(
    source: BinaryIO, target: BinaryIO, name: str, identities: Identities, ask: Callable[[], Passphrase]
) -> None:
    """With whichever the seekable `source` needs: the identities, or the passphrase that `ask` gives."""
    header = _peek(source, _LONGEST_HEADER)
    if header.startswith(_ARMOR):
        raise Locked(f"{name} is encrypted as armored text.", hint="Decrypt it with `age --decrypt` first.")
    if b"\n--- " not in header:
        raise _damaged(name, "its header does not end")
    scrypt = _SCRYPT.match(header)
    if scrypt is None:
        identities.decrypt(source, target, name)
        return
    if int(scrypt[1]) > _HEAVIEST_SCRYPT or len(sealed := source.read(2 * PASSPHRASE_LIMIT)) == 2 * PASSPHRASE_LIMIT:
        raise Locked(f"{name} would take too much memory to decrypt.", hint="If you trust it, use `age --decrypt`.")
    try:
        target.write(pyrage.passphrase.decrypt(sealed, ask().words))
    except (pyrage.DecryptError, OSError) as error:
        message = f"The passphrase does not open {name}, or the file is damaged: {error}."
        raise Locked(message, hint="Check the passphrase, or get the file again.") from error


def _damaged(name: str, cause: object) -> Locked:
    return Locked(f"{name} cannot be decrypted; it may be cut short or altered: {cause}.", hint="Get it again.")


def _peek(source: BinaryIO, size: int) -> bytes:
    start, data = source.tell(), source.read(size)
    source.seek(start)
    return data


def _lines(file: Path) -> list[str]:
    with os_errors(f"read the key file {file}"), file.open("rb") as opened:
        data = opened.read(_LONGEST_KEY_FILE)
    text = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig", "replace")
    lines = [line for line in map(str.strip, text.splitlines()) if line and not line.startswith("#")]
    if not lines:
        raise DshError(f"The key file {file} holds no key.", hint="`age-keygen -o FILE` makes one.")
    return lines


def _public_keys(given: str, locate: Callable[[str], Path]) -> list[str]:
    is_key = re.match(r"age1\w+$|(ssh|ecdsa|sk)-\S+ |AGE-SECRET-KEY-|-----BEGIN|$", given)
    return [given] if is_key else _lines(locate(given))


def _recipient(key: str) -> Any:
    """An error never repeats the key, which may be a private one."""
    if key.startswith(("AGE-SECRET-KEY-", "-----BEGIN")):
        raise DshError("A recipient is a private key.", hint=_KEYS)
    try:
        return (pyrage.x25519 if key.startswith("age1") else pyrage.ssh).Recipient.from_str(key)
    except (pyrage.RecipientError, UnicodeError) as error:
        raise DshError(f"The recipient that starts with {key[:8]!r} is no usable public key.", hint=_KEYS) from error


def _identities(file: Path) -> list[Any]:
    lines = _lines(file)
    try:
        if lines[0].startswith("-----BEGIN"):
            return [pyrage.ssh.Identity.from_buffer("\n".join([*lines, ""]).encode())]
        return [pyrage.x25519.Identity.from_str(line) for line in lines]
    except pyrage.IdentityError as error:
        hint = "Give a file from age-keygen, or an ed25519 or RSA key from ssh-keygen that has no passphrase."
        raise DshError(f"{file} holds no usable private key.", hint=hint) from error
