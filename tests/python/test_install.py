"""What `cargo install --git URL` needs of the repository."""

import json
import subprocess

from support import REPOSITORY


def output(*command):
    return subprocess.run(command, cwd=REPOSITORY, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_profgen_is_the_only_package_with_a_binary():
    manifests = output("git", "ls-files", "*Cargo.toml").splitlines()
    metadata = [output("cargo", "metadata", "--no-deps", "--format-version=1", "--manifest-path", m) for m in manifests]
    packages = [package for text in metadata for package in json.loads(text)["packages"]]
    assert {p["name"] for p in packages if any("bin" in target["kind"] for target in p["targets"])} == {"profgen"}
