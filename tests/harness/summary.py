"""A pytest plugin that ends the output with `N passed, N failed, N skipped`."""

from collections import Counter

import pytest


class Summary:
    """Counts each test once: a failed setup or teardown, or a collection error, is a failure."""

    def __init__(self):
        self._outcomes = {}

    def pytest_collectreport(self, report):
        if not report.passed:
            self._outcomes[report.nodeid] = report.outcome

    def pytest_runtest_logreport(self, report):
        is_verdict = report.when == "call" or not report.passed
        if is_verdict and self._outcomes.get(report.nodeid) != "failed":
            self._outcomes[report.nodeid] = report.outcome

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self):
        counts = Counter(self._outcomes.values())
        print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
