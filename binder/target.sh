# An image is built on one machine and runs on another. Naming one processor (any with AVX2) for
# both lets the kernels compiled at build time be used at run time. An older one compiles its own.
if grep -qw avx2 /proc/cpuinfo; then
  export NUMBA_CPU_NAME=x86-64-v3
  export NUMBA_CPU_FEATURES=+avx,+avx2,+fma,-avx512f
fi
