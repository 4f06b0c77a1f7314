"""A package works away from the checkout, on its own files alone."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from package import assemble, elf, notices, tree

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


MPIRUN = "--oversubscribe --allow-run-as-root --mca pml ob1 --mca btl self,sm -n 8"
CUDA_TOOLS = ["bin/ptxas", "bin/fatbinary", "nvvm/libdevice/libdevice.10.bc"]
CUDA_LIBRARIES = ["libcudart.so.13", "libcublasLt.so.13", "libcublas.so.13", "libnccl.so.2"]


def run(*command, cwd, status=0, **environment):
    done = subprocess.run(
        command,
        cwd=cwd,
        env={"PATH": "/usr/bin:/bin", **environment},
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status else done.stdout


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
    launcher = [elf.TOOLCHAIN / "bin/mpirun", *MPIRUN.split()]
    launcher += ["--mca", "btl_sm_backing_directory", tmp_path]
    command = [*launcher, root / "bin/strew-run", "llama.so"]
    mpi = elf.TOOLCHAIN / "lib"
    assert "on 8 ranks" in run(*command, cwd=tmp_path, HOME=tmp_path, LD_LIBRARY_PATH=mpi)


def test_every_bundled_file_has_a_licence_and_none_is_nvidias(package):
    root, _ = package
    folder = root / "share/strew/third-party"
    readme = (folder / "README").read_text()
    assert "nvidia" not in readme.lower()
    assert not any((root / file).exists() for file in CUDA_TOOLS)
    for binary in tree.binaries(root):
        assert "strew" in binary.name or f"  {binary.relative_to(root)}\n" in readme
    if not any(map(notices.cached_texts, notices.packages())):
        pytest.skip("the conda client's downloads, which hold the licences, have been cleaned")
    assert all(any(path.iterdir()) for path in folder.iterdir() if path.is_dir())
    assert any("Version 3, 29 June 2007" in path.read_text() for path in folder.glob("libgcc/*"))


def test_libraries_load_after_the_libstdcxx_of_gcc_12(package):
    """As they must in a Python that has imported NumPy, on Debian 12 or Ubuntu 22.04."""
    root, _ = package
    newest = {"GLIBCXX": [3, 4, 30], "CXXABI": [1, 3, 13]}
    for library in root.glob("lib/*.so*"):
        versions = elf.required_versions(library)
        assert versions or not library.name.startswith("libstrew")
        for family, _, number in (version.partition("_") for version in versions):
            if family in newest and library.name != "libstrew_plugin.so":
                assert list(map(int, number.split("."))) <= newest[family], library.name


def without_cuda():
    """The start of a command that sees neither /usr/local nor the loader's cache."""
    mount = shutil.which("mount")
    script = f'{mount} -t tmpfs none /usr/local && {mount} -B /dev/null /etc/ld.so.cache && "$@"'
    command = [shutil.which("unshare"), "--mount", "--map-root-user", "/bin/sh", "-c", script, "sh"]
    if not all([mount, *command]) or subprocess.run([*command, "true"]).returncode:
        pytest.skip("this machine does not let the test make mount namespaces")
    if any(Path("/usr/lib").glob("*/libnccl.so.2")):
        pytest.skip("NVIDIA's libraries are among the system's")
    return command


def add_spy(path, real, mark):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\n: >{mark}\nexec {real} "$@"\n')
    path.chmod(0o755)


def test_the_compiler_runs_the_packages_linker(package, tmp_path):
    root, _ = package
    real = (root / tree.LINKER).rename(tmp_path / "ld.lld")
    add_spy(root / tree.LINKER, elf.TOOLCHAIN / tree.LINKER, tmp_path / "ran")
    try:
        run(root / "bin/strew-compile", root / LLAMA, "-o", "a.so", cwd=tmp_path)
    finally:
        real.replace(root / tree.LINKER)
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize("is_wheel", [False, True])
def test_nvidias_files_are_found_on_the_machine(package, tmp_path, is_wheel):
    root, _ = package
    toolkit = root.parent / "nvidia/cu13" if is_wheel else tmp_path / "cuda"
    add_spy(toolkit / "bin/ptxas", elf.TOOLCHAIN / "bin/ptxas", tmp_path / "ran")
    for file in CUDA_TOOLS[1:] + [f"lib/{name}" for name in CUDA_LIBRARIES]:
        (toolkit / file).parent.mkdir(parents=True, exist_ok=True)
        (toolkit / file).symlink_to(elf.TOOLCHAIN / file)
    named = {"STREW_CUDA_TOOLKIT": toolkit, "LD_LIBRARY_PATH": toolkit / "lib"}
    settings = {"PATH": "", "CUDA_VISIBLE_DEVICES": ""} | ({} if is_wheel else named)
    compiler = [root / "bin/strew-compile", "--target=cuda:sm_90", "-o", "gpu.so"]
    try:
        run(*compiler, root / LLAMA, cwd=tmp_path, **settings)
        assert (tmp_path / "ran").exists()
        message = run(root / "bin/strew-run", "gpu.so", cwd=tmp_path, status=1, **settings)
    finally:
        shutil.rmtree(toolkit)
    assert "no NVIDIA driver" in message or "this machine has 0" in message


def test_a_machine_without_cuda_is_told_what_to_install(package, tmp_path):
    root, _ = package
    command = [root / "bin/strew-compile", root / LLAMA, "--target=cuda:sm_90", "-o", "gpu.so"]
    assert "set STREW_CUDA_TOOLKIT" in run(*command, cwd=tmp_path, status=1)
    run(*command, cwd=tmp_path, STREW_CUDA_TOOLKIT=elf.TOOLCHAIN)
    command = [*without_cuda(), root / "bin/strew-run", "gpu.so"]
    message = run(*command, cwd=tmp_path, status=1, PATH="")
    assert re.search(r"put their folders in LD_LIBRARY_PATH.*\(lib(cu|nccl)", message)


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
    assert "StableHLO" in run(site / "bin/strew-convert", "--help", cwd=tmp_path, PYTHONPATH=site)
    (listing,) = site.glob("strew-*.dist-info/entry_points.txt")
    assert "[torch_dynamo_backends]\nstrew = " in listing.read_text()
    matmul = llama.with_name("matmul.mlir")
    run(sys.executable, "-c", FROM_PYTHON, site, matmul, cwd=tmp_path, PYTHONPATH=site)
    shutil.rmtree(tmp_path)


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, "-p", "no:cacheprovider", *sys.argv[1:]]))
