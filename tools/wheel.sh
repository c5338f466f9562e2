#!/usr/bin/env bash
# Builds the last commit as a manylinux_2_28 wheel with CUDA inside, into dist/, and tries it where
# there is no compiler. Needs x86-64 Linux, micromamba and nvcc.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3} work=$PWD/build/wheel

# The oldest glibc that torch's own wheels run on.
[ -d "$work/compiler" ] ||
  micromamba create --quiet --yes --prefix "$work/compiler" --channel conda-forge \
    gxx_linux-64=13 sysroot_linux-64=2.28
"$python" -m venv "$work/tools"
"$work/tools/bin/pip" install --quiet auditwheel patchelf wheel

rm -rf "$work"/{source,built,unpacked,repaired,user}
git clone --quiet . "$work/source"
# This compiler's own libstdc++ is newer than those systems have.
CXX="$work/compiler/bin/x86_64-conda-linux-gnu-g++ -static-libstdc++ -static-libgcc" \
  NVCC=${NVCC:-nvcc} VCFAST_CUDA_ARCHITECTURES=all \
  "$work/tools/bin/pip" wheel --no-deps --wheel-dir "$work/built" "$work/source"
# It also writes its own folder into the module, where a user's machine would look for libraries.
"$work/tools/bin/wheel" unpack --dest "$work/unpacked" "$work"/built/*.whl
"$work/tools/bin/patchelf" --remove-rpath "$work"/unpacked/*/vcfast/_C.*.so
"$work/tools/bin/wheel" pack --dest-dir "$work/built" "$work"/unpacked/*
# torch has loaded its own libgomp by the time the module asks for one. A second would bring a
# second pool of threads, and the two would take the cores from each other.
PATH=$work/tools/bin:$PATH auditwheel repair --plat manylinux_2_28_x86_64 --only-plat --strip \
  --exclude libgomp.so.1 --wheel-dir "$work/repaired" "$work"/built/*.whl

"$python" -m venv "$work/user"
without_compiler() { env -i HOME="$HOME" PATH="$work/user/bin" "$work/user/bin/python" -I "$@"; }
"$work/user/bin/pip" install --quiet --only-binary :all: --constraint requirements-dev.txt \
  "$work"/repaired/*.whl
[ -z "$("$work/tools/bin/patchelf" --print-rpath "$work"/user/lib/*/site-packages/vcfast/_C.*.so)" ]
without_compiler examples/demo.py
without_compiler tools/installed_check.py g++ 1 1
mkdir -p dist
cp --verbose "$work"/repaired/*.whl dist
