"""Prints how many tests of a JUnit file passed, failed and were skipped."""

import sys
from xml.etree import ElementTree

cases = [{child.tag for child in case} for case in ElementTree.parse(sys.argv[1]).iter("testcase")]
failed = sum(bool(tags & {"failure", "error"}) for tags in cases)
skipped = sum("skipped" in tags for tags in cases)
print(len(cases) - failed - skipped, failed, skipped)
