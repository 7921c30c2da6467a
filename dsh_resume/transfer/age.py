"""Encrypts and decrypts files in the age format, which the `age` program reads and writes too."""

import re
from collections.abc import Callable, Iterable, Sequence
from json import detect_encoding
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

from dsh_resume.errors import DshError, os_errors

# pyrage streams only with keys. With a passphrase it holds the whole file in memory.
_MAX_PASSPHRASE_BYTES = 256 << 20
_MAX_SCRYPT_WORK = 21  # This takes 2 GB of memory. `age` writes 18, and pyrage whatever takes a second.
_MAX_HEADER_BYTES = 1 << 20
_MAX_KEY_FILE_BYTES = 1 << 20

_MAGIC = b"age-encryption.org/"
_ARMOR = b"-----BEGIN AGE ENCRYPTED FILE-----"
_SCRYPT_HEADER = re.compile(rb"age-encryption\.org/v1\n-> scrypt \S+ (\d{1,9})\n")

_PUBLIC_KEY_HINT = "Give a public key that starts with age1, ssh-ed25519 or ssh-rsa, or a file of such keys."


class DecryptionFailed(DshError):
    """None of the given keys or passphrases decrypts the file, or the file is damaged."""

    kind = "locked"


class Recipients:
    """Encrypts to public keys.

    Each argument is a key, or the name of a file with one key on each line. `locate` turns such a name into a path.
    """

    def __init__(self, keys_or_files: Iterable[str], locate: Callable[[str], Path] = Path) -> None:
        self.keys = [key for argument in keys_or_files for key in _public_keys(argument.strip(), locate)]
        self._parsed = [_parse_recipient(key) for key in self.keys]

    def encrypt(self, source: BinaryIO, target: BinaryIO) -> None:
        try:
            _pyrage().encrypt_io(source, target, self._parsed)
        except _pyrage().EncryptError as error:
            raise DshError(f"Cannot encrypt: {error}.", hint="Check the keys and the free disk space.") from error


class Passphrase:
    """Encrypts with a passphrase. It can be used in place of `Recipients`."""

    def __init__(self, text: str) -> None:
        if not text or not text.isprintable():
            raise DshError("The passphrase is empty, or is not printable text.", hint="Choose a few words.")
        self.text = text

    def encrypt(self, source: BinaryIO, target: BinaryIO) -> None:
        plaintext = source.read(_MAX_PASSPHRASE_BYTES + 1)
        if len(plaintext) > _MAX_PASSPHRASE_BYTES:
            message = f"A passphrase can encrypt up to {_MAX_PASSPHRASE_BYTES >> 20} MB, and this bundle is larger."
            raise DshError(message, hint="Encrypt to a key with --recipient.")
        target.write(_pyrage().passphrase.encrypt(plaintext, self.text))


class Identities:
    """Decrypts with the private keys in files that `age-keygen` or `ssh-keygen` wrote."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._parsed = [identity for file in files for identity in _read_identities(file)]

    def decrypt(self, source: BinaryIO, target: BinaryIO, name: str) -> None:
        """Decrypt `source`, which errors call `name`. After an error, what `target` holds must not be used."""
        if not self._parsed:
            hint = "Give the private key's file with --identity."
            raise DecryptionFailed(f"{name} is encrypted to a key.", hint=hint)
        try:
            _pyrage().decrypt_io(source, target, self._parsed)
        except (_pyrage().DecryptError, OSError) as error:
            if "No matching keys" in str(error):
                hint = "Give another --identity, or give your public key to the sender."
                raise DecryptionFailed(f"{name} is encrypted to none of the given keys.", hint=hint) from error
            raise _damaged(name, error) from error


def identity_files(identity: str | PathLike[str] | Sequence[str | PathLike[str]] | None) -> list[Path]:
    """Return the files of private keys that an `identity` argument names: none, one or several."""
    if identity is None:
        return []
    if isinstance(identity, str | PathLike):
        return [Path(identity)]
    return [Path(file) for file in identity]


def is_encrypted(source: BinaryIO) -> bool:
    """Return whether the seekable `source` starts as an age file does. Its position does not move."""
    return _peek(source, len(_ARMOR)).startswith((_MAGIC, _ARMOR))


def decrypt(
    source: BinaryIO, target: BinaryIO, name: str, identities: Identities, get_passphrase: Callable[[], Passphrase]
) -> None:
    """Decrypt the seekable `source` with the identities or with a passphrase, whichever its header asks for."""
    header = _peek(source, _MAX_HEADER_BYTES)
    if header.startswith(_ARMOR):
        raise DecryptionFailed(f"{name} is encrypted as armored text.", hint="Decrypt it with `age --decrypt` first.")
    if b"\n--- " not in header:
        raise _damaged(name, "its header does not end")
    scrypt = _SCRYPT_HEADER.match(header)
    if scrypt is None:
        identities.decrypt(source, target, name)
        return
    if int(scrypt[1]) > _MAX_SCRYPT_WORK:
        raise _too_costly(name)
    ciphertext = source.read(2 * _MAX_PASSPHRASE_BYTES)
    if len(ciphertext) == 2 * _MAX_PASSPHRASE_BYTES:
        raise _too_costly(name)
    try:
        target.write(_pyrage().passphrase.decrypt(ciphertext, get_passphrase().text))
    except (_pyrage().DecryptError, OSError) as error:
        message = f"The passphrase does not open {name}, or the file is damaged: {error}."
        raise DecryptionFailed(message, hint="Check the passphrase, or get the file again.") from error


def _damaged(name: str, cause: object) -> DecryptionFailed:
    message = f"{name} cannot be decrypted; it may be cut short or altered: {cause}."
    return DecryptionFailed(message, hint="Get it again from its sender.")


def _too_costly(name: str) -> DecryptionFailed:
    message = f"{name} would take too much memory to decrypt."
    return DecryptionFailed(message, hint="If you trust it, use `age --decrypt`.")


def _peek(source: BinaryIO, size: int) -> bytes:
    position = source.tell()
    data = source.read(size)
    source.seek(position)
    return data


def _read_key_lines(file: Path) -> list[str]:
    """Return the lines of a key file, without blank lines and comments."""
    with os_errors(f"read the key file {file}"), file.open("rb") as stream:
        data = stream.read(_MAX_KEY_FILE_BYTES)
    text = data.decode(detect_encoding(data), "replace")
    lines = [line for line in map(str.strip, text.splitlines()) if line and not line.startswith("#")]
    if not lines:
        raise DshError(f"The key file {file} holds no key.", hint="`age-keygen -o FILE` makes one.")
    return lines


def _public_keys(key_or_file: str, locate: Callable[[str], Path]) -> list[str]:
    """Return the argument itself if it looks like a key of any kind, and else the keys in the file that it names."""
    is_key = re.match(r"age1\w+$|(ssh|ecdsa|sk)-\S+ |AGE-SECRET-KEY-|-----BEGIN|$", key_or_file)
    return [key_or_file] if is_key else _read_key_lines(locate(key_or_file))


def _parse_recipient(key: str) -> Any:
    """Parse a public key. An error never repeats the key, which may be a private one."""
    if key.startswith(("AGE-SECRET-KEY-", "-----BEGIN")):
        raise DshError("A recipient is a private key.", hint=_PUBLIC_KEY_HINT)
    key_type = _pyrage().x25519 if key.startswith("age1") else _pyrage().ssh
    try:
        return key_type.Recipient.from_str(key)
    except (_pyrage().RecipientError, UnicodeError) as error:
        message = f"The recipient that starts with {key[:8]!r} is not a usable public key."
        raise DshError(message, hint=_PUBLIC_KEY_HINT) from error


def _read_identities(file: Path) -> list[Any]:
    lines = _read_key_lines(file)
    try:
        if lines[0].startswith("-----BEGIN"):
            return [_pyrage().ssh.Identity.from_buffer("\n".join([*lines, ""]).encode())]
        return [_pyrage().x25519.Identity.from_str(line) for line in lines]
    except _pyrage().IdentityError as error:
        hint = "Give a file from age-keygen, or an ed25519 or RSA key from ssh-keygen that has no passphrase."
        raise DshError(f"{file} holds no usable private key.", hint=hint) from error


def _pyrage() -> Any:
    """Return the library, which is not installed on Windows for Arm, since it has no wheel there."""
    try:
        import pyrage
    except ImportError as error:
        hint = "Install it with `pip install pyrage`, which may need Rust."
        raise DshError("Encryption needs the package pyrage.", hint=hint) from error
    return pyrage
