"""Checks the OpenPGP signature on a repository's InRelease file, with gpgv or sqv."""

import base64
import binascii
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from rocmfix.errors import InputError, UnavailableError
from rocmfix.files import read_bytes

_CLEARSIGNED = re.compile(
    rb"-----BEGIN PGP SIGNED MESSAGE-----\n(?:Hash: .*\n)*\n(?P<text>(?s:.*?))\n"
    rb"(?P<signature>-----BEGIN PGP SIGNATURE-----\n[^-]*(?:-[^-]+)*-----END PGP SIGNATURE-----)\s*"
)
_ARMORED_KEYS = re.compile(rb"-----BEGIN PGP PUBLIC KEY BLOCK-----\n(?:.+\n)*?\n([\w+/=\n]+?)(?:\n=\S{4})?\n-----END")
_WEAK_HASHES = {"1", "2", "3"}  # MD5, SHA-1 and RIPEMD-160, by their OpenPGP numbers


def verifier() -> str | None:
    return next((program for program in ("gpgv", "sqv") if shutil.which(program)), None)


def signed_text(in_release: bytes, keyrings: Sequence[Path], scratch: Path) -> str:
    """The text that a key in `keyrings` signed. It is split off first, so that what is read is what was checked."""
    program = verifier()
    if program is None:
        raise UnavailableError("checking Debian's signature needs the program `gpgv` or `sqv`; install either")
    parts = _CLEARSIGNED.fullmatch(in_release.replace(b"\r\n", b"\n"))
    if parts is None:
        raise UnavailableError("its InRelease is not signed, or has text outside the signature")
    text = b"\n".join(line.removeprefix(b"- ").rstrip(b" \t") for line in parts["text"].split(b"\n"))
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = Path(name).absolute()
        (folder / "keys").write_bytes(b"".join(map(_binary_keys, keyrings)))
        (folder / "signature").write_bytes(parts["signature"] + b"\n")
        (folder / "text").write_bytes(text)
        problem = _ask_gpgv(folder) if program == "gpgv" else _ask_sqv(folder)
    if problem:
        raise UnavailableError(
            f"the signature on its InRelease is refused: {problem}. The keys came from "
            f"{', '.join(map(str, keyrings))}; if those are old, pass a current Debian archive keyring with --keyring"
        )
    return text.decode(errors="replace")


def _binary_keys(keyring: Path) -> bytes:
    """gpgv cannot read armored keys."""
    data = read_bytes(keyring)
    if data[:1] >= b"\x80":
        return data
    try:
        blocks = _ARMORED_KEYS.findall(data.replace(b"\r\n", b"\n"))
        keys = b"".join(base64.b64decode(block) for block in blocks)
    except binascii.Error:
        keys = b""
    if not keys:
        raise InputError(f"{keyring} holds no OpenPGP public keys; --keyring takes a .gpg, .pgp or .asc file of them")
    return keys


def _ask_gpgv(folder: Path) -> str | None:
    """Debian signs with several keys and gpgv fails unless it has them all. As for apt, one good one is enough."""
    result = _run(folder, "gpgv", "--homedir", ".", "--status-fd", "1", "--keyring", "./keys", "signature", "text")
    signatures = [
        {words[1]: words[2:] for words in map(str.split, report.splitlines()) if len(words) > 1}
        for report in result.stdout.split("[GNUPG:] NEWSIG")
    ]
    seen = {status for signature in signatures for status in signature}
    if "BADSIG" in seen:
        return "the file was changed after it was signed"
    if any("GOODSIG" in each and "VALIDSIG" in each and each["VALIDSIG"][7] not in _WEAK_HASHES for each in signatures):
        return None
    if seen & {"EXPKEYSIG", "REVKEYSIG", "EXPSIG"}:
        return "the key has expired or been revoked"
    if "GOODSIG" in seen:
        return "it uses a weak hash"
    return "no trusted key signed it" if "NO_PUBKEY" in seen else _last_line(result.stderr)


def _ask_sqv(folder: Path) -> str | None:
    result = _run(folder, "sqv", "--keyring", "keys", "--signature-file", "signature", "text")
    if result.returncode and "--signature-file" in result.stderr:  # sqv before 1.3
        result = _run(folder, "sqv", "--keyring", "keys", "signature", "text")
    if result.returncode == 0:
        return None
    return f"no trusted key signed it as it stands ({_last_line(result.stderr)})"


def _run(folder: Path, *command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].strip() or "no reason given"
