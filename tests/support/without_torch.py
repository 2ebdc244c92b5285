"""A pytest plugin for a Python that is too new to have torch: a module or a test that imports it is skipped."""

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _skipped_for_torch((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _skipped_for_torch((yield))


def _skipped_for_torch(report):
    if report.failed and "ModuleNotFoundError: No module named 'torch'" in report.longreprtext:
        report.outcome, report.longrepr = "skipped", (report.fspath, 0, "Skipped: it needs torch")
    return report
