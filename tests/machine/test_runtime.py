"""`rocmfix runtime`, against a repository that each test builds."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from typer.testing import CliRunner

from rocmfix.cli.runtime import app
from rocmfix.errors import InputError, UnavailableError
from rocmfix.machine.runtime import commands, mirror, resolve, signature, store, tested
from rocmfix.runners.migraphx.engine import Engine, EngineOptions
from rocmfix.runners.migraphx.installs import runtime_folder
from tests.machine.openpgp import Key, armor
from tests.machine.repository import KEY, LIB, Deb, elf, packages, publish, serve
from tests.machine.support import write

PROVE = commands._prove
NEEDED = {"libmigraphx-c3t64", "migraphx-core", "libc6", "libprotobuf77x64", "zlib1g", "libsqlite3-0"}


@pytest.fixture(autouse=True)
def keyring(machine, monkeypatch):
    # The small repository's libraries hold no code, so only the tests that say so run the tiny model.
    monkeypatch.setattr(commands, "_prove", lambda _root: "9.0.0")
    path = machine / "usr/share/keyrings/debian-archive-keyring.gpg"
    path.parent.mkdir(parents=True)
    path.write_bytes(KEY.public)
    return path


@pytest.fixture
def repo(tmp_path):
    return publish(tmp_path / "debian", packages())


@pytest.fixture(params=["gpgv", "sqv"])
def verifier(request, monkeypatch):
    assert signature.verifier(), "install gpgv or sqv"
    if not shutil.which(request.param):
        pytest.skip(f"no {request.param} here")
    monkeypatch.setattr(signature, "verifier", lambda: request.param)


def rocmfix(*arguments):
    """The simulator's part has its own tests."""
    return runtime_command(*arguments, *(["--no-simulator"] if arguments[0] == "install" else []))


def runtime_command(*arguments):
    result = CliRunner().invoke(app, [str(each) for each in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def manifest():
    return json.loads((runtime_folder() / "manifest.json").read_text())


def cache():
    return sorted(each.name for each in runtime_folder().parent.iterdir())


def refused(words, *arguments, error=UnavailableError):
    with pytest.raises(error, match=words):
        rocmfix("install", *arguments)
    assert cache() == []


def damage(file: Path):
    data = file.read_bytes()
    file.write_bytes(data[:-20] + bytes([data[-20] ^ 1]) + data[-19:])


def test_takes_what_the_cpu_libraries_link_and_nothing_else(repo, verifier):
    asked = []
    with serve(repo, lambda request: asked.append(request.path)) as url:
        result = rocmfix("install", "--mirror", url)
    assert result.stdout == f"Installed MIGraphX 9.0.0 (CPU only) in {runtime_folder()}\n"
    assert "Downloading migraphx-core" in result.stderr
    assert {each["name"] for each in manifest()["packages"]} == NEEDED
    assert (manifest()["format_version"], manifest()["signature_checked"]) == (1, True)
    assert asked and not any("amdhip" in path for path in asked)
    assert not list(runtime_folder().rglob("*gpu*"))
    assert cache() == ["runtime"]


def test_real_libraries_install_and_are_found(real, tmp_path, monkeypatch):
    monkeypatch.setattr(commands, "_prove", PROVE)
    folder = Path(real.path).parent
    files = {
        f"{LIB}/{file.relative_to(folder)}": os.readlink(file) if file.is_symlink() else file.read_bytes()
        for each in real.library_path
        for file in each.glob("*.so*")
    }
    rocmfix("install", "--mirror", publish(tmp_path / "debian", [Deb("libmigraphx-c3", files, compression="")]))
    with contextlib.closing(Engine(EngineOptions())) as engine:
        assert (engine.info.found_by, engine.info.version) == ("rocmfix's runtime", manifest()["migraphx"])
    assert rocmfix("remove").stdout.startswith("Removed")
    shutil.rmtree(tmp_path / "debian")


def test_libraries_that_do_not_load_never_appear(repo, monkeypatch):
    monkeypatch.setattr(commands, "_prove", PROVE)
    refused("do not work here, so nothing was installed(?s:.*)libprotobuf77x64 1.0 is new", "--mirror", repo)


def test_second_install_needs_no_mirror_and_force_replaces(repo):
    rocmfix("install", "--mirror", repo)
    (runtime_folder() / "marker").touch()
    assert "is already in" in rocmfix("install").stdout
    rocmfix("install", "--force", "--mirror", repo.as_uri())
    assert not (runtime_folder() / "marker").exists()
    assert cache() == ["runtime"]


def test_failed_force_keeps_the_old_runtime(repo):
    rocmfix("install", "--mirror", repo)
    damage(next(repo.glob("pool/zlib1g*")))
    with pytest.raises(UnavailableError):
        rocmfix("install", "--force", "--mirror", repo)
    assert (runtime_folder() / LIB / "libz.so.1").exists()


def test_damaged_runtime_is_replaced_but_a_newer_one_is_not(repo):
    write(runtime_folder(), {"manifest.json": '{"format_version": 2}'})
    with pytest.raises(InputError, match="a newer rocmfix"):
        rocmfix("install", "--mirror", repo)
    write(runtime_folder(), {"manifest.json": "{"})
    assert "installing it again" in rocmfix("install", "--mirror", repo).stderr


def test_remove_leaves_nothing(repo):
    rocmfix("install", "--mirror", repo)
    rocmfix("remove")
    assert not runtime_folder().parent.exists()
    assert rocmfix("remove").stdout.startswith("No runtime is installed")


def test_one_known_key_among_several_is_enough(tmp_path, verifier):
    armored = write(tmp_path, {"keys.asc": armor("PUBLIC KEY BLOCK", KEY.public)}) / "keys.asc"
    rocmfix("install", "--keyring", armored, "--mirror", publish(tmp_path, packages(), keys=[Key("next"), KEY]))
    assert manifest()["signature_checked"]


def test_unknown_key(tmp_path, verifier):
    refused("no trusted key signed it.*--keyring", "--mirror", publish(tmp_path, packages(), keys=[Key("stranger")]))


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda text: text.replace("Hash: yes", "Hash: no"), "signature on its InRelease is refused"),
        (lambda text: text.partition("\n\n")[2].partition("-----")[0], "is not signed"),
        (lambda text: f"SHA256:\n 0 0 extra\n\n{text}", "text outside the signature"),
        (lambda text: f"{text}SHA256:\n 0 0 extra\n", "text outside the signature"),
    ],
)
def test_altered_release(repo, verifier, edit, words):
    release = repo / "dists/sid/InRelease"
    release.write_text(edit(release.read_text()))
    refused(words, "--mirror", repo)


@pytest.mark.parametrize("pattern", ["dists/sid/main/*/Packages.xz", "pool/migraphx-core*"])
def test_altered_index_or_package(repo, pattern):
    damage(next(repo.glob(pattern)))
    refused("does not match its signed SHA256", "--mirror", repo)


def test_another_suites_release(tmp_path):
    refused("is for buster, not for sid", "--mirror", publish(tmp_path, packages(), heading="Codename: buster"))


def test_expired_release_needs_the_flag_or_apts_setting(tmp_path, machine):
    repo = publish(tmp_path, packages(), heading="Codename: sid\nValid-Until: Mon, 01 Jan 2024 00:00:00 UTC")
    refused("expired on.*--allow-expired", "--mirror", repo)
    rocmfix("install", "--mirror", repo, "--allow-expired")
    write(machine, {"etc/apt/apt.conf": 'Acquire::Check-Valid-Until "false";'})
    assert rocmfix("install", "--mirror", repo, "--force").stdout.startswith("Installed")


def test_no_verifier(repo, monkeypatch):
    monkeypatch.setenv("PATH", "")
    refused("`gpgv` or `sqv`", "--mirror", repo)


def test_a_library_that_no_package_holds(tmp_path):
    debs = [each for each in packages() if each.name != "zlib1g"]
    words = r"holds libz.so.1 \(which libmigraphx.so.9 needs\)(?s:.*)libc6 is 2.50, was(?s:.*)--allow-expired"
    refused(words, "--mirror", publish(tmp_path, debs))


def moved(change):
    """The small repository after one of Debian's changes, and the package that the install must come to."""
    debs = {each.name: each for each in packages() if each.files}
    api, core, protobuf = debs["libmigraphx-c3t64"], debs["migraphx-core"], debs["libprotobuf77x64"]
    if change == "a newer C API":
        api.name, api.files = "libmigraphx-c4", {f"{LIB}/libmigraphx_c.so.4": elf("libmigraphx.so.9")}
        return debs, api
    if change == "a C API in a package of another name":
        api.name = "migraphx-runtime"
        return debs, api
    if change == "a target that is only recommended":
        target = f"{LIB}/migraphx/lib/libmigraphx_ref.so.9"
        debs["plugin"] = Deb("migraphx-targets", {target: core.files.pop(target)})
        return debs, debs["plugin"]
    core.depends = core.depends.replace(protobuf.name, "protobuf-runtime")
    if change == "a large dependency of another name":
        protobuf.name = "protobuf-runtime"
        protobuf.files["usr/share/padding"] = os.urandom(resolve._LARGEST_GUESS)
    return debs, protobuf


@pytest.mark.parametrize(
    "change",
    [
        "a newer C API",
        "a C API in a package of another name",
        "a target that is only recommended",
        "a large dependency of another name",
        "a dependency that is not listed",
    ],
)
def test_the_install_follows_debian(tmp_path, change):
    debs, expected = moved(change)
    result = rocmfix("install", "--mirror", publish(tmp_path, list(debs.values())))
    taken = {each["name"] for each in manifest()["packages"]}
    assert expected.name in taken and "libamdhip64-8" not in taken
    assert f"MIGraphX 9.0.0, and rocmfix was tested with {tested.MIGRAPHX}" in result.stderr


def test_a_migraphx_that_links_its_gpu_code_is_named_as_the_cause(tmp_path):
    debs = packages()
    debs[0].files[f"{LIB}/libmigraphx_c.so.3.0"] = elf("libmigraphx_gpu.so.9")
    refused(r"without its GPU code: libmigraphx_gpu.so.9 \(which libmigraphx_c", "--mirror", publish(tmp_path, debs))


def test_a_suite_without_migraphx(tmp_path):
    refused("has no package of libmigraphx_c.*snapshot", "--mirror", publish(tmp_path, packages()[2:]))


def test_mirror_from_the_variable(repo, monkeypatch):
    monkeypatch.setenv("ROCMFIX_MIRROR", repo.as_uri())
    rocmfix("install")
    assert manifest()["source"] == f"{repo.as_uri()} (sid)"


def test_apts_mirrors_are_tried_in_turn_through_its_proxy(repo, machine):
    asked = []
    with serve(repo.parent, lambda request: asked.append(request.path)) as url:
        sources = f"deb {url}/stable-only/debian trixie main\ndeb {url}/debian trixie main\n"
        write(
            machine, {"etc/apt/sources.list": sources, "etc/apt/apt.conf.d/01proxy": f'Acquire::http::Proxy "{url}";'}
        )
        rocmfix("install")
    # Only a proxy is asked for a whole URL.
    assert asked[:2] == [f"{url}/stable-only/debian/dists/sid/InRelease", f"{url}/debian/dists/sid/InRelease"]


def test_ubuntu_is_told_both_flags(repo, machine, keyring):
    keyring.unlink()
    write(machine, {"etc/os-release": "ID=ubuntu\n", "etc/apt/sources.list": f"deb {repo.as_uri()} noble main\n"})
    refused("no Debian mirror.*--mirror.*--keyring", error=InputError)
    refused("no Debian archive keyring.*--mirror.*--keyring", "--mirror", repo, error=InputError)


def test_a_password_is_sent_but_never_shown(repo):
    sent = []
    with serve(repo, lambda request: sent.append(request.headers["Authorization"])) as url:
        result = rocmfix("install", "--mirror", url.replace("//", "//me:secret@"))
    assert set(sent) == {"Basic bWU6c2VjcmV0"}
    assert "secret" not in result.output + str(manifest())


@pytest.mark.parametrize("failures", [2, 3])
def test_a_passing_fault_is_retried_twice(repo, monkeypatch, failures):
    monkeypatch.setattr(mirror, "_RETRY_PAUSES", (0, 0))
    answers = [503] * failures
    with serve(repo, lambda request: bool(answers) and not request.send_error(answers.pop())) as url:
        if failures == 2:
            assert rocmfix("install", "--mirror", url).stdout.startswith("Installed")
        else:
            refused("HTTP 503", "--mirror", url)


def test_bad_options(repo, tmp_path):
    for words, *arguments in [
        ("must be an http://", "--mirror", "not-a-url"),
        ("--suite must be", "--mirror", repo, "--suite", "../x"),
        ("cannot read", "--mirror", repo, "--keyring", tmp_path / "absent"),
        ("holds no OpenPGP public keys", "--mirror", repo, "--keyring", __file__),
        ("not a folder", "--from", tmp_path / "absent"),
        ("holds no .deb files", "--from", tmp_path),
        ("cannot go with --mirror", "--from", repo, "--mirror", repo),
        ("cannot go with --from", "--from", repo, "--download-to", tmp_path),
    ]:
        refused(words, *arguments, error=InputError)


def test_cache_folder_that_cannot_be_written(repo, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", __file__)
    with pytest.raises(InputError, match=r"cannot write in.*XDG_CACHE_HOME"):
        rocmfix("install", "--mirror", repo)


def test_download_then_install_offline(repo, tmp_path):
    saved = tmp_path / "usb/debs"
    rocmfix("install", "--mirror", repo, "--download-to", saved)
    assert not runtime_folder().exists()
    assert {file.name.partition("_")[0] for file in saved.iterdir()} == NEEDED | {"InRelease", "Packages.xz"}
    shutil.rmtree(repo)
    rocmfix("install", "--from", saved)
    assert manifest()["signature_checked"]
    next(saved.glob("zlib1g*")).write_bytes(Deb("zlib1g", {}, provides="libz1").build())
    with pytest.raises(UnavailableError, match="does not match the signed index"):
        rocmfix("install", "--from", saved, "--force")


def test_bare_deb_files_install_with_a_warning(repo, keyring):
    refused("--keyring has nothing to check", "--from", repo / "pool", "--keyring", keyring, error=InputError)
    assert "no signature is checked" in rocmfix("install", "--from", repo / "pool").stderr
    assert manifest()["signature_checked"] is False


def start(url, keyring):
    script = "from rocmfix.machine.runtime import commands; commands._prove = lambda root: '9.0.0'\n"
    script += "from rocmfix.cli.runtime import app; app()"
    command = [sys.executable, "-c", script, "install", "--no-simulator", "--mirror", url, "--keyring", keyring]
    # A shell's background job ignores SIGINT, and its children would too.
    restore = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, preexec_fn=restore)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_an_interrupted_install_shows_nothing(repo, keyring, ending):
    halfway, released = threading.Event(), threading.Event()

    def stall(request):
        return "zlib1g" in request.path and not halfway.set() and released.wait(60)

    with serve(repo, stall) as url, start(url, keyring) as process:
        assert halfway.wait(60)
        process.send_signal(ending)
        process.wait()
        released.set()
    assert not runtime_folder().exists()
    assert ending == signal.SIGKILL or cache() == []
    rocmfix("install", "--mirror", repo)
    assert cache() == ["runtime"]


def test_a_second_install_waits_and_then_has_nothing_to_do(repo, keyring, tmp_path):
    rocmfix("install", "--mirror", repo)
    finished = runtime_folder().rename(tmp_path / "finished")
    with store.workspace(runtime_folder()):
        second = start(repo, keyring)
        assert second.stderr.readline().startswith("Waiting for another rocmfix")
        store.publish(finished, runtime_folder())
    assert "is already in" in second.communicate()[0]
    assert cache() == ["runtime"]
