"""Just enough OpenPGP to sign a test repository, so that the tests need gpgv or sqv but not gpg. For tests only."""

import base64
import hashlib
import struct

_CREATED = struct.pack(">I", 1_700_000_000)
_EDDSA, _SHA256 = 22, 8
_CURVE_OID = bytes.fromhex("092b06010401da470f01")

_PRIME = 2**255 - 19
_ORDER = 2**252 + 27742317777372353535851937790883648493
_D = -121665 * pow(121666, -1, _PRIME)
_BASE = (15112221349535400772501151409588531511454012693041857206046113283949847762202, 4 * pow(5, -1, _PRIME), 1)


class Key:
    """An Ed25519 key that follows from its name."""

    def __init__(self, name: str) -> None:
        self._secret = _hash_to_number(name.encode())
        self._point = _times_base(self._secret)
        body = b"\x04" + _CREATED + bytes([_EDDSA]) + _CURVE_OID + _integer(b"\x40" + self._point)
        hashed_form = b"\x99" + struct.pack(">H", len(body)) + body
        self._fingerprint = hashlib.sha1(hashed_form).digest()
        user, may_sign = name.encode(), b"\x02\x1b\x03"
        certified = hashed_form + b"\xb4" + struct.pack(">I", len(user)) + user
        self.public = _packet(6, body) + _packet(13, user) + self.signature(0x13, certified, may_sign)

    def signature(self, kind: int, data: bytes, extra: bytes = b"") -> bytes:
        facts = b"\x05\x02" + _CREATED + b"\x16\x21\x04" + self._fingerprint + extra
        head = bytes([4, kind, _EDDSA, _SHA256]) + struct.pack(">H", len(facts)) + facts
        digest = hashlib.sha256(data + head + b"\x04\xff" + struct.pack(">I", len(head))).digest()
        nonce = _hash_to_number(self._secret.to_bytes(32, "little") + digest)
        r = _times_base(nonce)
        s = (nonce + _hash_to_number(r + self._point + digest) * self._secret) % _ORDER
        issuer = b"\x00\x0a\x09\x10" + self._fingerprint[-8:]
        return _packet(2, head + issuer + digest[:2] + _integer(r) + _integer(s.to_bytes(32, "little")))


def clearsign(text: str, keys: list[Key]) -> bytes:
    signatures = b"".join(key.signature(1, text.replace("\n", "\r\n").encode()) for key in keys)
    return f"-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n{text}\n{armor('SIGNATURE', signatures)}".encode()


def armor(kind: str, data: bytes) -> str:
    crc = 0xB704CE
    for byte in data:
        crc ^= byte << 16
        for _ in range(8):
            crc = crc << 1 ^ (0x1864CFB if crc & 0x800000 else 0)
    body, checksum = base64.encodebytes(data).decode(), base64.b64encode(crc.to_bytes(3, "big")).decode()
    return f"-----BEGIN PGP {kind}-----\n\n{body}={checksum}\n-----END PGP {kind}-----\n"


def _packet(tag: int, body: bytes) -> bytes:
    return bytes([0x80 | tag << 2, len(body)]) + body


def _integer(data: bytes) -> bytes:
    return struct.pack(">H", int.from_bytes(data, "big").bit_length()) + data.lstrip(b"\0")


def _hash_to_number(data: bytes) -> int:
    return int.from_bytes(hashlib.sha512(data).digest(), "little") % _ORDER


def _times_base(factor: int) -> bytes:
    total = (0, 1, 1)
    for bit in f"{factor:b}":
        total = _add(total, total)
        if bit == "1":
            total = _add(total, _BASE)
    x, y = (each * pow(total[2], -1, _PRIME) % _PRIME for each in total[:2])
    return (y | (x & 1) << 255).to_bytes(32, "little")


def _add(first, second):
    """Edwards addition in projective coordinates, which need no division."""
    (x1, y1, z1), (x2, y2, z2) = first, second
    z, twist = z1 * z2, _D * x1 * x2 * y1 * y2 % _PRIME
    plus, minus = z * z + twist, z * z - twist
    return z * (x1 * y2 + x2 * y1) * minus % _PRIME, z * (y1 * y2 + x1 * x2) * plus % _PRIME, plus * minus % _PRIME
