#!/usr/bin/env bash
# Cross-compiles the working tree for 64-bit Arm, and runs the tests of the operators, the solvers
# and the loss under qemu-user. Arguments replace that list of tests.
# Needs 8 GB of disk, and Debian's g++-aarch64-linux-gnu, qemu-user and mmdebstrap.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$PWD/build/arm

mkdir -p "$work"
[ -d "$work/root" ] ||
  mmdebstrap --quiet --variant=extract --architectures=arm64 \
    --include=python3,libpython3-dev,libgomp1,libstdc++6 bookworm "$work/root"
if [ ! -d "$work/packages" ]; then
  platforms=(--platform=manylinux2014_aarch64 --platform=manylinux_2_{17..36}_aarch64)
  pip install --quiet --no-compile --target "$work/packages" "${platforms[@]}" \
    --python-version 3.11 --only-binary :all: \
    --constraint requirements-dev.txt --requirement requirements-gpu.txt clarabel
fi

# torch's libraries read the processor's identity from these files, and qemu looks in the root first.
mkdir -p "$work/root/proc"
for cpu in $(seq 0 $(($(nproc --all) - 1))); do
  registers=$work/root/sys/devices/system/cpu/cpu$cpu/regs/identification
  mkdir -p "$registers"
  echo 0x00000000414fd0c1 >"$registers/midr_el1"  # a Neoverse N1, as in Graviton 2
  printf '%s\t: %s\n' processor "$cpu" Features "fp asimd atomics asimddp" "CPU implementer" 0x41 \
    "CPU architecture" 8 "CPU variant" 0x4 "CPU part" 0xd0c "CPU revision" 1
  echo
done >"$work/root/proc/cpuinfo"

# A copy, so that the two machines' modules and caches stay apart.
mkdir -p "$work/source"
git ls-files --cached --others --exclude-standard -z | tar --null --files-from=- --create |
  tar --extract --directory "$work/source"
cd "$work/source"

# Python starts itself again for pytest's workers, so it gets a launcher that the host can run.
cat >"$work/python" <<LAUNCHER
#!/bin/sh
export PYTHONHOME="$work/root/usr" PYTHONPATH="$work/packages"
exec qemu-aarch64 -cpu neoverse-n1 -L "$work/root" -0 "$work/python" "$work/root/usr/bin/python3.11" "\$@"
LAUNCHER
chmod +x "$work/python"

# The compiler and ninja are the host's, and run at full speed.
CXX="aarch64-linux-gnu-g++ -idirafter $work/root/usr/include" NVCC= VCFAST_STRICT=1 \
  "$work/python" setup.py --quiet build_ext --inplace
"$work/python" -c "import vcfast; print(info := vcfast.build_info()); assert info['instruction_set'] == 'neon'"

[ $# -gt 0 ] || set -- tests/test_{gram,objectives,exact,softmax_adam,bounds,sparse,wide}.py \
  tests/test_{optimum_gradients,weight_gradients,batches,pair_scores}.py \
  tests/test_loss{,_labels,_in_linear_time}.py
# torch.compile would build its own code with the host's compiler.
OMP_NUM_THREADS=1 "$work/python" -m pytest -q -n "$(nproc)" -p no:cacheprovider --durations=5 \
  -k "not emulated and not cuda and not compile" "$@"
