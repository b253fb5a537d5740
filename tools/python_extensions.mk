# kiln-build: the C and C++ runtimes that its wheel carries, and its tests.

.PHONY: wheel-builder test-extensions test-extensions-windows

BUILDER := hosts/python/builder

# zig takes about 80 s of one processor for Linux's, and 210 s for Windows's.
$(BUILDER)/kiln_build/libraries/%: | all venv
	@rm -rf $@.partial && mkdir -p $@.partial && $(VENV)/bin/python -c \
	    'import pathlib; from kiln_build import standard_libraries, toolchain; standard_libraries.build(toolchain.TARGETS["$*"], pathlib.Path("$@.partial"))' && \
	    mv $@.partial $@

test-extensions: all venv $(BUILDER)/kiln_build/libraries/linux
	@$(pytest) $(EXTENSION_TESTS)

wheel-builder: $(BUILDER)/kiln_build/libraries/linux $(BUILDER)/kiln_build/libraries/windows $(TOOLS)/ready
	@cd $(BUILDER) && $(make_wheel)

build/deps/builder-windows:
	@$(call pip_into,$@,$(for_windows) ziglang==0.17.1 clangd==22.1.1 setuptools \
	    $(foreach name,cuda-runtime cuda-crt cuda-cccl nvvm,'nvidia-$(name)==13.0.*'))

build/deps/old-torch-windows:
	@$(call pip_into,$@,$(for_windows) --no-deps torch==2.4.1)

test-extensions-windows: all wheel-windows wheel-builder \
    $(addprefix build/deps/,pytest builder-windows old-torch-windows frameworks-windows nvrtc-windows-13.0 python-windows/python.exe)
	@$(call platform_checks,extensions)
