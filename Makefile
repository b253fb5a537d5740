# Entry points. premake5.lua describes the build.

# Looked up at each use, since `tools` may have just installed it.
PREMAKE ?= $$(command -v premake5 || command -v premake4 || echo premake5)
JOBS ?= $(shell nproc)
comma := ,

# $(call build,FOLDER,PREMAKE OPTIONS,MAKE OPTIONS)
build = $(PREMAKE) --file=premake5.lua --out=$(1) $(2) gmake >/dev/null && \
        $(MAKE) --no-print-directory -s -C build/work/$(1) -j$(JOBS) $(3)

ARCHITECTURES := sm_75,sm_80,sm_86,sm_89,sm_90,sm_100,sm_120,sm_121

.PHONY: all tools demo sanitized test test-c test-kernels lint lint-c clean

all:
	@$(call build,linux)

tools:
	@tools/need cc:gcc /usr/include/stdio.h:libc6-dev 'premake5|premake4:premake4' /usr/include/ini.h:libinih-dev \
	    /usr/include/CUnit/CUnit.h:libcunit1-dev /usr/include/dlpack/dlpack.h:libdlpack-dev \
	    python3:python3 git:git
	@python3 -c 'import ensurepip, pip' 2>/dev/null || tools/need /absent:python3-venv /absent:python3-pip

demo: tools
	@$(call build,linux)
	@tools/demo

sanitized:
	@$(call build,sanitized,--sanitize=address$(comma)undefined)

# One after another, since they share a build.
test: tools
	@$(MAKE) --no-print-directory -j1 test-c test-kernels test-python

# The tests find NVRTC in NVIDIA's wheel if the machine has no other. Under ASan the driver cannot map its memory
# without that option.
NVRTC_WHEEL := build/deps/nvrtc-linux-13.0
with_nvrtc = PATH="$$PATH:$(CURDIR)/$(NVRTC_WHEEL)/nvidia/cu13/bin"

test-c: all sanitized $(NVRTC_WHEEL)
	@$(with_nvrtc) ASAN_OPTIONS=protect_shadow_gap=0 build/sanitized/tests/kiln-tests
	@$(with_nvrtc) build/linux/tests/kiln-tests

test-kernels: all $(NVRTC_WHEEL)
	@$(with_nvrtc) KILN_CACHE=build/cache build/linux/kiln compile --arch $(ARCHITECTURES) --fail-on-spill

lint: lint-c lint-python

lint-c:
	@tools/need clang-format:clang-format clang-tidy:clang-tidy
	@tools/format --dry-run -Werror
	@tools/check-layers
	@JOBS=$(JOBS) tools/tidy

clean:
	rm -rf build dist

include $(wildcard tools/*.mk)

# What the tests would otherwise fetch one by one.
.PHONY: downloads
downloads: $(DEPS)/nvjitlink-windows venv $(REAL_NVRTCS) $(DEPS)/pytest $(filter $(DEPS)/%,$(FOR_WHEEL_CHECKS)) $(DEPS)/actionlint/bin/actionlint
