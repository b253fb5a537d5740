# Entry points. premake5.lua describes the build.

# Looked up at each use, since `tools` may have just installed it.
PREMAKE ?= $$(command -v premake5 || command -v premake4 || echo premake5)
JOBS ?= $(shell nproc)
comma := ,

# $(call build,FOLDER,PREMAKE OPTIONS,MAKE OPTIONS)
build = $(PREMAKE) --file=premake5.lua --out=$(1) $(2) gmake >/dev/null && \
        $(MAKE) --no-print-directory -s -C build/work/$(1) -j$(JOBS) $(3)

.PHONY: all tools demo sanitized clean

all:
	@$(call build,linux)

tools:
	@tools/need cc:gcc /usr/include/stdio.h:libc6-dev 'premake5|premake4:premake4' /usr/include/ini.h:libinih-dev \
	    /usr/include/CUnit/CUnit.h:libcunit1-dev /usr/include/dlpack/dlpack.h:libdlpack-dev

demo: tools
	@$(call build,linux)
	@tools/demo

sanitized:
	@$(call build,sanitized,--sanitize=address$(comma)undefined)

clean:
	rm -rf build dist

include $(wildcard tools/*.mk)
