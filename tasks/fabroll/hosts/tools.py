"""The programs that fabroll needs on a host for some of its work."""

from fabroll.hosts.facts import Facts
from fabroll.model.findings import Code, Finding, Rule


class ToolCode(Code):
    TOOL_MISSING = Rule("Install it on the host.", waivable=False)


def check_client(host: str, facts: Facts) -> list[Finding]:
    if facts.tools & {"curl", "python3"}:
        return []
    return [ToolCode.TOOL_MISSING.finding(host, "it has neither curl nor python3 to probe with")]


def check_job_tools(host: str, facts: Facts) -> list[Finding]:
    missing = sorted({"systemd-run", "timeout"} - facts.tools)
    return [ToolCode.TOOL_MISSING.finding(host, f"it has no {tool}") for tool in missing]
