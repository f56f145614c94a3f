"""Findings in a form that is short to compare."""


def codes(findings):
    return [(finding.code, finding.host) for finding in findings]
