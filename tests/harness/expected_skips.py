"""A pytest plugin for CI: a skip whose reason is not listed here fails the run."""

import pytest

EXPECTED = ("no GPU", "no nvcc", "google-t5/t5-small cannot be downloaded")

unexpected = []


def pytest_runtest_logreport(report):
    if report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if not reason.startswith(EXPECTED):
            unexpected.append(f"{report.nodeid}: {reason}")


pytest_collectreport = pytest_runtest_logreport


def pytest_sessionfinish(session):
    if unexpected:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter):
    for line in unexpected:
        terminalreporter.write_line(f"UNEXPECTED SKIP {line}")
