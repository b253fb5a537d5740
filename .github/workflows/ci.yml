name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  # The release's files are built here, so they are the ones that the tests have run.
  linux:
    runs-on: ubuntu-24.04
    container:
      image: debian:12
      volumes: ["/usr/local/lib/android:/spare/android", "/usr/share/dotnet:/spare/dotnet"]
    timeout-minutes: 90
    steps:
      - name: Make room for the 15 GB that the tests download
        run: rm -rf /spare/*/*
      - name: Install the basics
        run: |
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends bzip2 ca-certificates git make python3 python3-pip python3-venv
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - name: Build, lint and test
        run: UV_CACHE_DIR="$PWD/build/caches/uv" .ci/run # on the same mount, uv links and does not copy
      - name: Package
        run: make wheel dist
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: |
            dist/*.whl
            dist/*.zip
          if-no-files-found: error

  pytorch:
    strategy:
      fail-fast: false
      matrix:
        release: [oldest, newest]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - name: Run the drop-ins' tests
        run: make tools && make test-pytorch-${{ matrix.release }}

  msvc:
    runs-on: windows-2022
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: microsoft/setup-msbuild@v2
      - name: Install Premake
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release download v5.0.0-beta7 --repo premake/premake-core --pattern '*-windows.zip' --output premake.zip
          Expand-Archive premake.zip build/deps/premake
      - name: Install inih and CUnit
        run: vcpkg install --triplet x64-windows-static --x-install-root=build/deps/vcpkg
      - name: Install NVRTC and pytest
        run: python -m pip install "nvidia-cuda-nvrtc==13.0.88" numpy pytest
      - name: Generate the solution
        run: build/deps/premake/premake5 --deps=build/deps/vcpkg/x64-windows-static vs2022
      - name: Build
        run: msbuild build/work/windows/kiln.sln -m -p:Configuration=Release
      - name: Run the C tests
        run: build/windows/tests/kiln-tests.exe
      - name: Test the command
        env:
          KILN_CLI: build/windows/kiln.exe
        run: python -m pytest -q tests/cli
      - name: Run a grid program built with the older preprocessor
        shell: cmd
        run: |
          call "%ProgramFiles%\Microsoft Visual Studio\2022\Enterprise\VC\Auxiliary\Build\vcvars64.bat"
          cl /nologo /W3 /Zc:preprocessor- /Icore\include tests\abi\v1\grid.c /Fobuild\grid.obj /Febuild\grid.exe && build\grid.exe "%CD%\build\windows\kiln.dll"
      - name: Compile every kernel
        run: build/windows/kiln.exe compile --arch sm_120

  windows-wheel:
    needs: linux
    runs-on: windows-2022
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v4
        with:
          name: packages
          path: dist
      - name: Install and use the wheels
        shell: bash
        run: |
          python -m pip install torch==2.11.0 numpy "nvidia-cuda-nvrtc-cu12==12.8.93"
          python -m pip install --find-links dist "kiln-kernels[all]==$(basename dist/*.zip | cut -d- -f2)"
          kiln doctor
          python tests/platforms/as_a_user.py mamba qwen apex
      # It has run only under Wine, and the other wheels do not need it.
      - name: Build an extension
        continue-on-error: true
        run: python tests/platforms/as_a_user.py build

  # AlmaLinux 8 has glibc 2.28, the oldest that the wheels accept.
  linux-wheels:
    needs: linux
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: packages
          path: dist
      - name: Install and use the wheels
        run: |
          docker run --rm -v "$PWD:/kiln:ro" almalinux:8 sh -ec '
            dnf install -qy python3.12 python3.12-pip
            python3.12 -m venv /env && . /env/bin/activate
            pip install -q --no-cache-dir torch==2.11.0 numpy nvidia-cuda-nvrtc
            pip install --no-index --find-links /kiln/dist "kiln-kernels[mamba,qwen,apex]"
            kiln selftest
            python /kiln/tests/platforms/as_a_user.py mamba qwen apex'

  # It waits only for the jobs that make and try the files that it ships.
  release:
    if: startsWith(github.ref, 'refs/tags/v')
    needs: [linux, windows-wheel, linux-wheels]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: packages
          path: dist
      - name: Check that the tag names this version
        run: test -f "dist/kiln-${GITHUB_REF_NAME#v}-windows-x64.zip"
      - name: Attach the wheels and the zip
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          page="$GITHUB_SERVER_URL/$GH_REPO/releases/expanded_assets/$GITHUB_REF_NAME"
          notes="With PyTorch installed: <code>python -m pip install --find-links $page \"kiln-kernels[all]==${GITHUB_REF_NAME#v}\"</code>"
          gh release view "$GITHUB_REF_NAME" >/dev/null 2>&1 ||
            gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes --notes "$notes"
          gh release upload "$GITHUB_REF_NAME" --clobber dist/*
