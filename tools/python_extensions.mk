# kiln-build: the C and C++ runtimes that its wheel carries, and its tests.

.PHONY: wheel-builder test-extensions test-extensions-windows

BUILDER := hosts/python/builder

# Each takes about a minute of one processor.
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

FOR_EXTENSION_CHECKS := wheel-windows wheel-builder $(addprefix build/deps/,pytest builder-windows old-torch-windows \
    frameworks-windows nvrtc-windows-13.0 python-windows/python.exe) $(CUDA_HEADERS)

test-extensions-windows: all $(FOR_EXTENSION_CHECKS)
	@$(call platform_checks,extensions)

test-platforms: $(FOR_EXTENSION_CHECKS)
downloads: build/deps/old-torch-windows
