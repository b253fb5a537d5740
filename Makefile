# Entry points. premake5.lua describes the build.

PREMAKE ?= $(firstword $(shell command -v premake5 || command -v premake4) premake5)
JOBS ?= $(shell nproc)

# $(call build,FOLDER,PREMAKE OPTIONS,MAKE OPTIONS)
build = $(PREMAKE) --file=premake5.lua --out=$(1) $(2) gmake >/dev/null && \
        $(MAKE) --no-print-directory -s -C build/work/$(1) -j$(JOBS) $(3)

.PHONY: all sanitized clean

all:
	@$(call build,linux)

sanitized:
	@$(call build,sanitized,--sanitize=address$(comma)undefined)

clean:
	rm -rf build dist

comma := ,
