"""A package works away from the checkout, on its own files alone."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from package import assemble, tree

LLAMA = "share/strew/examples/llama_block.mlir"
FROM_PYTHON = """
import numpy as np, strew, sys
from pathlib import Path
assert Path(strew.__file__).is_relative_to(sys.argv[1])
program = strew.compile(Path(sys.argv[2]))
assert (np.asarray(program(np.ones((8, 128), "f"), np.ones((128, 128), "f"))) == 128).all()
"""
CMAKE_LISTS = """
cmake_minimum_required(VERSION 3.16)
project(generate C)
find_package(strew {version} REQUIRED)
add_executable(generate generate.c)
target_link_libraries(generate strew::compiler strew::runtime)
"""


def run(*command, cwd, **environment):
    done = subprocess.run(
        command,
        cwd=cwd,
        env={"PATH": "/usr/bin:/bin", **environment},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    version = tree.fill(folder / "made", Path("package/contents"))
    yield (folder / "made").rename(folder / "moved"), version
    shutil.rmtree(folder)


def test_libraries_come_from_the_package_or_the_system(package):
    root, _ = package
    for binary in tree.binaries(root):
        for name, place in re.findall(r"(\S+) => (\S+)", run("ldd", binary, cwd=root)):
            if tree.UNBUNDLED.match(name):
                assert not place.startswith(str(root))
            else:
                assert place.startswith((str(root), "/lib", "/usr/lib")), f"{binary.name}: {name}"


def test_the_tools_compile_and_run_llama(package, tmp_path):
    root, _ = package
    assert "matches" in run(root / "bin/strew-run", root / LLAMA, "--check", cwd=tmp_path)
    run(root / "bin/strew-compile", root / LLAMA, "-o", "llama.so", cwd=tmp_path)
    assert "on 8 ranks" in run(root / "bin/strew-run", "llama.so", cwd=tmp_path)
    run(
        root / "bin/strew-compile",
        root / LLAMA,
        "--target=cuda:sm_90",
        "-o",
        "gpu.so",
        cwd=tmp_path,
    )


@pytest.mark.parametrize(("helper", "target"), [("ld.lld", "cpu"), ("ptxas", "cuda:sm_90")])
def test_the_compiler_runs_the_packages_helpers(package, tmp_path, helper, target):
    root, _ = package
    path = root / "bin" / helper
    real = path.rename(root / helper)
    path.write_text(f'#!/bin/sh\ntouch {tmp_path}/ran\nexec {tree.TOOLCHAIN}/bin/{helper} "$@"\n')
    path.chmod(0o755)
    try:
        run(
            root / "bin/strew-compile",
            root / LLAMA,
            f"--target={target}",
            "-o",
            "a.so",
            cwd=tmp_path,
        )
    finally:
        real.replace(path)
    assert (tmp_path / "ran").exists()


@pytest.mark.skipif(
    not shutil.which("cmake") or not shutil.which("cc"), reason="needs CMake and cc"
)
def test_cmake_builds_the_c_example(package, tmp_path):
    root, version = package
    for name in ("generate.c", "model.mlir"):
        shutil.copyfile(Path("examples/c", name), tmp_path / name)
    (tmp_path / "CMakeLists.txt").write_text(CMAKE_LISTS.format(version=version))
    run(shutil.which("cmake"), "-B", "build", f"-DCMAKE_PREFIX_PATH={root}", cwd=tmp_path)
    run(shutil.which("cmake"), "--build", "build", cwd=tmp_path)
    assert run("build/generate", "model.mlir", cwd=tmp_path)


def test_the_archive_unpacks_into_one_folder(package, tmp_path):
    root, version = package
    archive = assemble.write_archive(root / "python", version, tmp_path)
    shutil.unpack_archive(archive, tmp_path, filter="data")
    assert (tmp_path / f"strew-{version}-linux-x86_64/strew/__init__.py").is_file()


def test_pip_installs_the_wheel(package, tmp_path, monkeypatch):
    root, version = package
    monkeypatch.setattr(assemble, "COMPRESSION", 0)
    wheel, site = assemble.write_wheel(root, version, tmp_path), tmp_path / "site"
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-index",
        "--no-deps",
        "--target",
        site,
        wheel,
        cwd=tmp_path,
    )
    llama = site / "strew" / LLAMA
    assert "matches" in run(site / "bin/strew-run", llama, "--check", cwd=tmp_path, PYTHONPATH=site)
    matmul = llama.with_name("matmul.mlir")
    run(sys.executable, "-c", FROM_PYTHON, site, matmul, cwd=tmp_path, PYTHONPATH=site)
    shutil.rmtree(tmp_path)


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, "-p", "no:cacheprovider", *sys.argv[1:]]))
