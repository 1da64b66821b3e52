"""Runs a module of CPython's tests, or one test, and writes how each ended: cpython.py NAME RESULTS."""

import json
import sys
import unittest

from test import support

# A network namespace does not confine these families of sockets, and newer kernels lack UDP-Lite.
LEFT_OUT = ("VSOCK", "QIPCRTR", "Bluetooth", "UDPLITE")


def flatten(suite):
    for test in suite:
        if isinstance(test, unittest.TestSuite):
            yield from flatten(test)
        elif not any(word in test.id() for word in LEFT_OUT):
            yield test


def main(name, results):
    support.use_resources = []  # no other host, and no large file
    suite = unittest.TestSuite(flatten(unittest.defaultTestLoader.loadTestsFromName(name)))
    verdicts = {test.id(): {"Kind": "passed"} for test in suite}
    result = unittest.TextTestRunner(stream=sys.stdout, verbosity=2).run(suite)
    for kind, tests in (("skipped", result.skipped), ("failed", result.failures + result.errors)):
        for test, details in tests:
            whole = getattr(test, "test_case", test)  # of a subtest
            verdicts[whole.id()] = {"Kind": kind, "Details": details}
    with open(results, "w") as file:
        json.dump(verdicts, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
