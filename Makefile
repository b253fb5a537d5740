# Entry points. premake5.lua describes the build.

# Looked up at each use, since `tools` may have just installed it.
PREMAKE ?= $$(command -v premake5 || command -v premake4 || echo premake5)
JOBS ?= $(shell nproc)
comma := ,
# The tests start Python hundreds of times, and with this set each start would compile PyTorch anew.
unexport PYTHONDONTWRITEBYTECODE
# The sanitizers guess where a loaded library's thread-local block lies, and crash if the heap happens to mislead them.
export ASAN_OPTIONS := intercept_tls_get_addr=0
export TSAN_OPTIONS := $(ASAN_OPTIONS)

# $(call build,FOLDER,PREMAKE OPTIONS,MAKE OPTIONS)
build = $(PREMAKE) --file=premake5.lua --out=$(1) $(2) gmake >/dev/null && \
        $(MAKE) --no-print-directory -s -C build/work/$(1) -j$(JOBS) $(3)

.PHONY: all tools mpi demo sanitized test test-mpi test-c test-emulated test-tuning test-kernels test-spills lint lint-c clean

all:
	@$(call build,linux)

tools:
	@tools/need cc:gcc g++:g++ /usr/include/stdio.h:libc6-dev 'premake5|premake4:premake4' /usr/include/ini.h:libinih-dev \
	    /usr/include/CUnit/CUnit.h:libcunit1-dev /usr/include/dlpack/dlpack.h:libdlpack-dev \
	    python3:python3 git:git
	@python3 -c 'import ensurepip, pip' 2>/dev/null || tools/need /absent:python3-venv /absent:python3-pip

# For the example and the tests that use MPI. Any that is there already will do.
mpi:
	@tools/need mpirun:mpich mpicc:libmpich-dev

demo: tools
	@echo "Building the core, the conv1d plugin, the command and an example"
	@$(call build,linux,,core cli plugin-conv1d example-conv1d) >/dev/null
	@tools/demo

# After `all`, since they share generated sources.
sanitized: all
	@$(call build,sanitized,--sanitize=address$(comma)undefined)

# Side by side, since the C suites leave processors idle.
test: tools mpi
	@$(MAKE) --no-print-directory $(CUDA_HEADERS)
	@$(MAKE) --no-print-directory -j2 --output-sync test-emulated test-python test-c test-kernels test-mpi

# The tests find NVRTC in NVIDIA's wheel if the machine has no other. Under ASan the driver cannot map its memory
# without that option.
NVRTC_WHEEL := build/deps/nvrtc-linux-13.0
with_nvrtc = PATH="$$PATH:$(CURDIR)/$(NVRTC_WHEEL)/nvidia/cu13/bin"

# CI sets STRICT, and then a test that is skipped for any want but a GPU's fails the run.
no_skips := $(if $(STRICT),--max-skipped 0)
TESTS := build/linux/tests/kiln-tests
CUDA_HEADERS := build/deps/cuda-headers

test-c: $(CUDA_HEADERS) sanitized $(NVRTC_WHEEL)
	@$(with_nvrtc) build/sanitized/tests/kiln-tests --device cpu $(no_skips)
	@$(with_nvrtc) $(TESTS) --device cpu $(no_skips)
	@$(with_nvrtc) ASAN_OPTIONS=$(ASAN_OPTIONS):protect_shadow_gap=0 build/sanitized/tests/kiln-tests --device cuda --without tuning
	@$(with_nvrtc) $(TESTS) --device cuda

# The two ends of the range: Turing, and a GeForce with clusters.
test-emulated: all
	@tools/emulate --arch sm_75 --shared 64 $(TESTS) --device cuda $(no_skips) cases
	@tools/emulate --arch sm_120 --shared 99 $(TESTS) --device cuda $(no_skips) --without tuning

test-mpi: mpi all
	@mpirun -n 3 build/linux/examples/heat_mpi

test-tuning: all
	@tools/emulate --arch sm_120 --shared 99 $(TESTS) --device cuda $(no_skips) tuning

# Every case compiles for Turing, Ampere and a GeForce with clusters. Spills differ on each architecture.
compile_kernels = $(with_nvrtc) KILN_CACHE=build/cache build/linux/kiln compile --fail-on-spill
test-kernels: all $(NVRTC_WHEEL)
	@$(compile_kernels) --arch sm_75,sm_80,sm_120

# Most users have NVRTC 12.8, from PyTorch's wheels, and it allocates registers differently.
OLDER_NVRTC := build/deps/nvrtc-linux-12.8
test-spills: all $(NVRTC_WHEEL) $(OLDER_NVRTC)
	@$(compile_kernels) --arch sm_86,sm_89,sm_90,sm_100,sm_121 --benchmarks
	@$(compile_kernels) --arch sm_120 --benchmarks --set libraries.nvrtc=$(OLDER_NVRTC)

lint: lint-c lint-python

lint-c: $(CUDA_HEADERS) mpi all
	@tools/need clang-format:clang-format clang-tidy:clang-tidy
	@tools/format --dry-run -Werror
	@tools/check-layers
	@JOBS=$(JOBS) tools/tidy

clean:
	rm -rf build dist

include $(wildcard tools/*.mk)

# What the tests would otherwise fetch one by one.
.PHONY: downloads
downloads: $(CUDA_HEADERS) $(DEPS)/nvjitlink-windows venv $(REAL_NVRTCS) $(DEPS)/pytest $(filter $(DEPS)/%,$(FOR_WHEEL_CHECKS)) \
    $(DEPS)/headers-windows $(PYTORCHES) $(DEPS)/actionlint/bin/actionlint
