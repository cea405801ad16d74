"""The Debian package and its systemd unit. The script `install` boots them."""

import os
import re
import shutil
import subprocess

import pytest

from harness import BINARY, DEPLOY, run


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    quick = os.environ | {"DPKG_DEB_COMPRESSOR_TYPE": "gzip", "DPKG_DEB_COMPRESSOR_LEVEL": "1"}
    folder = tmp_path_factory.mktemp("package")
    yield run(DEPLOY / "debian/build", BINARY, folder, env=quick).strip()
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def root(package, tmp_path_factory):
    folder = tmp_path_factory.mktemp("root")
    run("dpkg-deb", "--extract", package, folder)
    yield folder
    shutil.rmtree(folder)


def test_lintian_has_no_warning(package):
    run("lintian", "--allow-root", "--fail-on", "error,warning", package)


def test_the_packaged_binary_accepts_the_packaged_config(package, root):
    binary = root / "usr/bin/a2a-mesh"
    assert run(binary, "--version").split()[1] == run("dpkg-deb", "-f", package, "Version").strip()
    run(binary, "check", "--config", root / "etc/a2a-mesh/a2a-mesh.toml")


def test_the_openclaw_plugin_is_whole(root):
    run("diff", "-r", DEPLOY / "openclaw", root / "usr/share/a2a-mesh/openclaw")


def test_every_link_of_the_manual_leads_to_a_file(root):
    pages = list((root / "usr/share/doc/a2a-mesh").rglob("*.md"))
    links = [
        page.parent / target
        for page in pages
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())
    ]
    assert links and [it for it in links if not it.exists()] == []


def test_bash_completes_the_installed_name(root):
    script = root / "usr/share/bash-completion/completions/a2a-mesh"
    run("bash", "-ec", f". {script}; complete -p a2a-mesh")


def test_systemd_accepts_the_unit(root):
    shutil.copytree(
        "/lib/systemd/system", root / "lib/systemd/system", symlinks=True, dirs_exist_ok=True
    )
    (root / "bin").mkdir()
    shutil.copy("/bin/sh", root / "bin")
    verify = ["systemd-analyze", "verify", "--man=no", f"--root={root}", "a2a-mesh.service"]
    # A misspelt key is only a warning, with exit code 0.
    ran = subprocess.run(verify, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout + ran.stderr) == (0, "")


def test_the_unit_is_exposed_less_than_2_of_10():
    unit = DEPLOY / "systemd/a2a-mesh.service"
    run("systemd-analyze", "security", "--offline=yes", "--threshold=19", unit)
