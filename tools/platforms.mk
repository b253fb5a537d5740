# Windows, installing, and the checks that go with them.

MINGW ?= x86_64-w64-mingw32
PREFIX ?= /usr/local
KILN_VERSION := $(shell sed -n 's/^.define KILN_VERSION "\(.*\)"/\1/p' core/include/kiln/kiln.h)
DEP_SOURCES := build/deps/sources
MINGW_DEPS := build/deps/mingw
ZIP_NAME := kiln-$(KILN_VERSION)-windows-x64

.PHONY: windows dist install uninstall

$(DEP_SOURCES)/inih/ini.c:
	@tools/fetch-sources $(DEP_SOURCES)

$(MINGW_DEPS)/lib/libcunit.a: | $(DEP_SOURCES)/inih/ini.c
	@tools/need $(MINGW)-gcc:gcc-mingw-w64-x86-64-win32
	@CC=$(MINGW)-gcc AR=$(MINGW)-ar tools/cross-deps $(DEP_SOURCES) $(MINGW_DEPS)

windows: $(MINGW_DEPS)/lib/libcunit.a
	@$(call build,windows,--os=windows --deps=$(MINGW_DEPS),CC=$(MINGW)-gcc AR=$(MINGW)-ar)

# $(call stage,BUILD FOLDER,ITS PROGRAM AND LIBRARY,PREFIX,THEIR FOLDER UNDER THE PREFIX)
define stage
	install -D -m 755 -t "$(3)/$(4)" $(addprefix $(1)/,$(2))
	install -D -m 755 -t "$(3)/$(4)/plugins" $(1)/plugins/*
	test ! -f $(1)/tuning.ini || install -m 644 $(1)/tuning.ini "$(3)/$(4)"
	install -D -m 644 -t "$(3)/include/kiln" core/include/kiln/*.h
	install -D -m 644 -t "$(3)/include/kiln/grid" core/include/kiln/grid/*.h
	install -D -m 644 -t "$(3)/lib/cmake/kiln" packaging/kiln-config.cmake
	sed s/@VERSION@/$(KILN_VERSION)/ packaging/kiln-config-version.cmake.in | \
	    install -m 644 /dev/stdin "$(3)/lib/cmake/kiln/kiln-config-version.cmake"
endef

dist: windows
	@rm -rf build/work/$(ZIP_NAME) dist/$(ZIP_NAME).zip && mkdir -p dist
	@$(call stage,build/windows,kiln.exe kiln.dll,build/work/$(ZIP_NAME),bin)
	@cp -r LICENSE $(wildcard README.md config/kiln.ini) docs $(MINGW_DEPS)/licenses hosts/examples examples build/work/$(ZIP_NAME)
	@cd build/work && python3 -m zipfile -c ../../dist/$(ZIP_NAME).zip $(ZIP_NAME)
	@echo dist/$(ZIP_NAME).zip

installed = $(DESTDIR)$(PREFIX)

install: all
	@$(call stage,build/linux,kiln libkiln.so,$(installed),lib/kiln)
	@install -d "$(installed)/bin" && ln -sf ../lib/kiln/kiln "$(installed)/bin/kiln"
	@sed s/@VERSION@/$(KILN_VERSION)/ packaging/kiln.pc.in | \
	    install -D -m 644 /dev/stdin "$(installed)/lib/pkgconfig/kiln.pc"
	@echo "Installed Kiln $(KILN_VERSION) in $(installed)"

# Other people's plugins stay, and with them their folder.
uninstall:
	@cd "$(installed)" && rm -rf include/kiln lib/cmake/kiln && \
	    rm -f bin/kiln lib/pkgconfig/kiln.pc $(addprefix lib/kiln/,kiln libkiln.so tuning.ini) \
	        $(patsubst plugins/%/plugin.c,lib/kiln/plugins/%.so,$(wildcard plugins/*/plugin.c)) && \
	    { test ! -d lib/kiln/plugins || rmdir --ignore-fail-on-non-empty lib/kiln/plugins lib/kiln; }

# ---- Tests ----

.PHONY: test-platforms test-windows test-wheels test-discovery test-linking test-install check-portability check-workflows

DEPS := build/deps
# From 3.12 on, the `platform` module calls a function that Wine 8 lacks.
WINDOWS_PYTHON := 3.11

# $(call pip_into,FOLDER,OPTIONS AND REQUIREMENTS). The folder appears only once it is complete.
pip_into = rm -rf $(1).partial && python3 -m pip install -q --no-compile --disable-pip-version-check \
    --root-user-action=ignore --only-binary :all: --target $(1).partial $(2) && mv $(1).partial $(1)
for_windows := --platform win_amd64 --python-version $(WINDOWS_PYTHON)

wheels_12.1 := nvidia-cuda-nvrtc-cu12==12.1.105 nvidia-nvjitlink-cu12==12.1.105
wheels_12.8 := nvidia-cuda-nvrtc-cu12==12.8.93
wheels_13.0 := nvidia-cuda-nvrtc==13.0.88
REAL_NVRTCS := $(addprefix $(DEPS)/nvrtc-,linux-12.1 linux-12.8 linux-13.0 windows-12.8 windows-13.0)

$(DEPS)/nvrtc-linux-%:
	@$(call pip_into,$@,$(wheels_$*))

$(DEPS)/nvrtc-windows-%:
	@$(call pip_into,$@,$(for_windows) $(wheels_$*))

$(DEPS)/headers-windows:
	@$(call pip_into,$@,$(for_windows) $(foreach name,runtime cccl nvcc,'nvidia-cuda-$(name)-cu12==12.8.*'))

$(DEPS)/nvjitlink-windows:
	@$(call pip_into,$@,$(for_windows) nvidia-nvjitlink-cu12==12.8.93)

$(DEPS)/pytest:
	@$(call pip_into,$@,pytest pytest-xdist numpy)

# pip would resolve dependencies as for Linux, so they are listed. NumPy 2 needs more than Wine 8 has.
$(DEPS)/frameworks-windows:
	@$(call pip_into,$@,$(for_windows) --no-deps numpy==1.26.4 torch==2.11.0 filelock fsspec jinja2 markupsafe \
	    'mpmath<1.4' networkx 'setuptools<82' sympy typing-extensions)

# $(call conda_into,FOLDER,OPTIONS AND PACKAGES)
conda_into = command -v micromamba >/dev/null || { echo "This check needs micromamba" >&2; exit 1; }; \
    micromamba create -q -y -p "$(CURDIR)/$(1)" -c conda-forge $(2) >/dev/null

$(DEPS)/python-windows/python.exe:
	@$(call conda_into,$(@D),--platform win-64 python=$(WINDOWS_PYTHON))

$(DEPS)/actionlint/bin/actionlint:
	@$(call conda_into,$(DEPS)/actionlint,actionlint shellcheck)

# Without its preloader, Wine does not start if Linux happens to put the heap at an address that Windows fixes.
WINE_PACKAGES := /usr/lib/wine/wine64:wine64 /usr/lib/wine/wine64-preloader:wine64-preloader

# They are not named test_*.py, since a plain pytest would take them up without what they need. The tests of
# one file must run one at a time, because some of them change Wine's drive C.
platform_checks = tools/need $(WINE_PACKAGES) cmake:cmake pkg-config:pkg-config && \
    JOBS=$(JOBS) PYTHONPATH="$(CURDIR)/$(DEPS)/pytest" PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 tools/wine --hold \
    python3 -m pytest -q -p xdist.plugin -n $(JOBS) --dist loadfile $(1:%=tests/platforms/check_%.py) $(PYTEST_ARGS)

FOR_CHECKS := all windows $(DEPS)/pytest
FOR_WHEEL_CHECKS := wheel-linux wheel-windows wheel-builder $(addprefix $(DEPS)/,pip hatchling dulwich \
    python-windows/python.exe frameworks-windows pytorch-newest/ready builder-linux builder-windows nvrtc-windows-12.8)
FOR_LINK_CHECKS := $(addprefix $(DEPS)/,nvjitlink-windows nvrtc-windows-12.8 nvrtc-linux-12.1 python-windows/python.exe)

test-linking: $(FOR_CHECKS) $(FOR_LINK_CHECKS)
	@$(call platform_checks,linking)

test-discovery: $(FOR_CHECKS) $(REAL_NVRTCS)
	@$(call platform_checks,discovery compilers)

test-windows: $(FOR_CHECKS) $(DEPS)/headers-windows $(filter $(DEPS)/nvrtc-windows-%,$(REAL_NVRTCS))
	@$(call platform_checks,windows)

test-wheels: $(FOR_CHECKS) $(FOR_WHEEL_CHECKS) $(DEPS)/headers-windows
	@$(call platform_checks,extras wheels doctor)

test-install: $(FOR_CHECKS) dist
	@$(call platform_checks,install)

test-platforms: check-portability check-workflows $(FOR_CHECKS) $(FOR_WHEEL_CHECKS) $(FOR_LINK_CHECKS) $(REAL_NVRTCS) \
    $(DEPS)/headers-windows dist
	@$(call platform_checks,extensions compilers windows extras discovery wheels doctor install linking)

check-portability: $(MINGW_DEPS)/lib/libcunit.a $(CUDA_HEADERS) mpi
	@tools/need clang:clang /usr/include/wine/wine/windows/windows.h:libwine-dev
	@JOBS=$(JOBS) MINGW=$(MINGW) tools/check-portability $(MINGW_DEPS)

check-workflows: $(DEPS)/actionlint/bin/actionlint
	@PATH="$(CURDIR)/$(<D):$$PATH" actionlint .github/workflows/*.yml
