# Windows, installing, and the checks that go with them.

MINGW ?= x86_64-w64-mingw32
PREFIX ?= /usr/local
KILN_VERSION := $(shell sed -n 's/^.define KILN_VERSION "\(.*\)"/\1/p' core/include/kiln/kiln.h)
MINGW_DEPS := build/deps/mingw
ZIP_NAME := kiln-$(KILN_VERSION)-windows-x64

.PHONY: windows dist install uninstall

$(MINGW_DEPS)/lib/libcunit.a: tools/windows-deps
	@tools/need $(MINGW)-gcc:gcc-mingw-w64-x86-64-win32
	@MINGW=$(MINGW) tools/windows-deps $(MINGW_DEPS)

windows: $(MINGW_DEPS)/lib/libcunit.a
	@$(call build,windows,--os=windows --deps=$(MINGW_DEPS),CC=$(MINGW)-gcc AR=$(MINGW)-ar)

# $(call stage,BUILD FOLDER,ITS PROGRAM AND LIBRARY,PREFIX,THEIR FOLDER UNDER THE PREFIX)
define stage
	install -D -m 755 -t "$(3)/$(4)" $(addprefix $(1)/,$(2))
	install -D -m 755 -t "$(3)/$(4)/plugins" $(1)/plugins/*
	test ! -f $(1)/tuning.ini || install -m 644 $(1)/tuning.ini "$(3)/$(4)"
	install -D -m 644 -t "$(3)/include/kiln" core/include/kiln/*.h
	install -D -m 644 -t "$(3)/lib/cmake/kiln" packaging/kiln-config.cmake
	sed s/@VERSION@/$(KILN_VERSION)/ packaging/kiln-config-version.cmake.in | \
	    install -m 644 /dev/stdin "$(3)/lib/cmake/kiln/kiln-config-version.cmake"
endef

dist: windows
	@rm -rf build/work/$(ZIP_NAME) dist/$(ZIP_NAME).zip && mkdir -p dist
	@$(call stage,build/windows,kiln.exe kiln.dll,build/work/$(ZIP_NAME),bin)
	@cp -r LICENSE $(wildcard README.md config/kiln.ini) docs $(MINGW_DEPS)/licenses hosts/examples build/work/$(ZIP_NAME)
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
