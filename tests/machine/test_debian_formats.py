"""Reading .deb files, versions and apt's settings."""

import itertools
import random
import tarfile

import pytest

from rocmfix.errors import InputError, UnavailableError
from rocmfix.machine.runtime.apt_settings import AptSettings
from rocmfix.machine.runtime.deb import unpack
from rocmfix.machine.runtime.index import version_key
from rocmfix.runners.simulator.elf import needed_libraries
from tests.machine.repository import Deb, elf
from tests.machine.support import write


def special(kind, target=""):
    member = tarfile.TarInfo()
    member.type, member.linkname = kind, target
    return member


def unpacked(tmp_path, data: bytes):
    (tmp_path / "x.deb").write_bytes(data)
    (tmp_path / "root").mkdir()
    unpack(tmp_path / "x.deb", tmp_path / "root", lambda _path: True)
    return tmp_path / "root"


@pytest.mark.parametrize("compression", ["", ".gz", ".xz", ".zst"])
def test_files_and_links(tmp_path, compression):
    files = {"./lib/a": b"code", "./lib64/absolute": "/lib/a", "./lib/hard": special(tarfile.LNKTYPE, "./lib/a")}
    root = unpacked(tmp_path, Deb("x", files, compression=compression).build())
    assert [(root / name).read_bytes() for name in files] == [b"code"] * 3


@pytest.mark.parametrize(
    "files",
    [
        {"../outside": b"x"},
        {"{tmp}/outside": b"x"},
        {"link": "../outside"},
        {"up": "..", "up/outside": b"x"},
        {"first": "here/..", "here": "."},
        {"copy": special(tarfile.LNKTYPE, "../outside")},
        {"link": "../outside", "copy": special(tarfile.LNKTYPE, "link")},
        {"pipe": special(tarfile.FIFOTYPE)},
    ],
)
def test_members_that_escape_are_refused(tmp_path, files):
    (tmp_path / "outside").write_text("mine")
    with pytest.raises(InputError, match=r"x\.deb is refused"):
        unpacked(tmp_path, Deb("x", {name.format(tmp=tmp_path): each for name, each in files.items()}).build())
    assert (tmp_path / "outside").read_text() == "mine"


@pytest.mark.parametrize("spoil", [lambda _: b"<html>", lambda data: data[:-30], lambda data: data[:-90] + bytes(90)])
def test_damaged_package(tmp_path, spoil):
    with pytest.raises(InputError, match=r"x\.deb is damaged"):
        unpacked(tmp_path, spoil(Deb("x", {"a": b"code"}).build()))


def test_a_flipped_bit_that_only_the_compressors_checksum_shows(tmp_path):
    data = bytearray(Deb("x", {"a": random.Random(0).randbytes(300_000)}, compression=".gz").build())
    data[150_000] ^= 1
    with pytest.raises(InputError, match=r"x\.deb is damaged"):
        unpacked(tmp_path, data)


def test_needed_libraries(real, tmp_path):
    assert "libc.so.6" in needed_libraries(real.library_path[0] / "libmigraphx_c.so.3")
    for data in (b"", b"INPUT(libc.so.6)", elf("a")[:100]):
        (tmp_path / "x.so").write_bytes(data)
        with pytest.raises(UnavailableError, match="not a 64-bit ELF"):
            needed_libraries(tmp_path / "x.so")


def test_versions_sort_as_in_dpkg():
    ordered = [
        "1.0~rc1-1",
        "1.0",
        "1.0-1~bpo1",
        "1.0-1",
        "1.0-1+b1",
        "1.0a-1",
        "1.0+dfsg-1",
        "1.9-1",
        "1.10-1",
        "1:0.1",
    ]
    assert all(version_key(older) < version_key(newer) for older, newer in itertools.pairwise(ordered))


def test_mirrors_from_both_source_formats(tmp_path):
    one_line = """
        # deb http://commented.invalid/debian trixie main
        deb-src http://source.invalid/debian trixie main
        deb cdrom:[Debian]/ trixie main
        deb http://other-name.invalid/apt/ trixie main
        deb [arch=amd64 signed-by=/etc/apt/keyrings/vendor.gpg] http://vendor.invalid/debian trixie main
        deb http://security.invalid/debian-security trixie-security main
        deb [ arch=amd64 ] http://first.invalid/debian/ trixie contrib main # the usual one
    """
    deb822 = (
        "Types: deb\nURIs: http://off.invalid/debian\nSuites: trixie\nComponents: main\nEnabled: no\n\n"
        f"types: deb deb-src\n# a comment\nURIs: http://second.invalid/debian\n mirror+file://{tmp_path}/list\n"
        "Suites: trixie trixie-updates\nComponents: main\nSigned-By: /usr/share/keyrings/debian-archive-keyring.pgp\n"
    )
    files = {
        "etc/apt/sources.list": one_line,
        "etc/apt/sources.list.d/debian.sources": deb822,
        "etc/apt/sources.list.d/old.list.save": "deb http://saved.invalid/debian trixie main",
        "list": "# mirrors\nhttps://third.invalid/debian\tpriority:1\n",
    }
    assert AptSettings(write(tmp_path, files)).debian_mirrors() == [
        "http://first.invalid/debian",
        "http://second.invalid/debian",
        "https://third.invalid/debian",
        "http://other-name.invalid/apt",
    ]


def test_proxy_settings(tmp_path):
    assert AptSettings(tmp_path).proxies("http://a.invalid") is None
    config = """
        // Acquire::http::Proxy "http://commented.invalid";
        Acquire { http { Proxy "http://proxy.invalid:3142/"; /* local: */ Proxy::near.invalid "DIRECT"; }; };
        DPkg::Post-Invoke { "rm -f {x}; true"; };
        Acquire::https::Proxy "http://secure.invalid";
    """
    files = {"etc/apt/apt.conf.d/02proxy": config, "etc/apt/apt.conf.d/03x.bak": 'Acquire::http::Proxy "x";'}
    apt = AptSettings(write(tmp_path, files))
    assert apt.proxies("http://far.invalid") == {"http": "http://proxy.invalid:3142/", "https": "http://secure.invalid"}
    assert apt.proxies("http://near.invalid") == {}
