"""Show that reading and judging a status takes time in proportion to its size.

Run it as `python tests/benchmarks/parsing.py`.
"""

import time
import timeit

from fabroll.clusters.pacemaker.health import judge_status
from fabroll.clusters.pacemaker.reading import read_status

NODES, RESOURCES, SCALE = 32, 1000, 10
GROUP_SIZE = 4


def layout(scale):
    """Node names, and for each group its members with their node. Every group has an old failure."""
    nodes = [f"node{number}" for number in range(NODES * scale)]
    groups = {
        f"group{group}": [
            (f"service{group}-{member}", nodes[group % len(nodes)]) for member in range(GROUP_SIZE)
        ]
        for group in range(RESOURCES * scale // GROUP_SIZE)
    }
    return nodes, groups


def as_text(nodes, groups):
    lines = ["Current DC: node0 - partition with quorum", f"Online: [ {' '.join(nodes)} ]"]
    lines.append("Full List of Resources:")
    for group, members in groups.items():
        lines.append(f"  * Resource Group: {group}:")
        lines += [f"    * {name}\t(ocf:heartbeat:Dummy):\t Started {node}" for name, node in members]
    lines.append("Failed Resource Actions:")
    lines += [f"  * {name} start on {node} returned 'error'" for (name, node), *_ in groups.values()]
    return "\n".join(lines)


def as_xml(nodes, groups):
    lines = [
        '<crm_mon><summary><current_dc present="true" name="node0" with_quorum="true"/></summary><nodes>'
    ]
    lines += [f'<node name="{node}" online="true" type="member"/>' for node in nodes]
    lines.append("</nodes><resources>")
    for group, members in groups.items():
        lines.append(f'<group id="{group}">')
        for name, node in members:
            lines.append(f'<resource id="{name}" resource_agent="ocf:heartbeat:Dummy" role="Started">')
            lines.append(f'<node name="{node}"/></resource>')
        lines.append("</group>")
    lines.append("</resources><failures>")
    lines += [f'<failure op_key="{name}_start_0" node="{node}"/>' for (name, node), *_ in groups.values()]
    return "\n".join([*lines, "</failures></crm_mon>"])


def seconds_for(render, scale):
    nodes, groups = layout(scale)
    text = render(nodes, groups)

    def read_and_judge():
        return judge_status(read_status(text), nodes)

    verdict = read_and_judge()
    assert verdict.healthy
    assert len(verdict.status.resources) == RESOURCES * scale
    return min(timeit.repeat(read_and_judge, timer=time.process_time, number=1, repeat=9))


def main():
    print(f"Processor time for {NODES} nodes with {RESOURCES} resources, and for {SCALE} times both")
    for form, render in (("text", as_text), ("XML", as_xml)):
        small, large = seconds_for(render, 1), seconds_for(render, SCALE)
        print(f"{form:5}{small * 1000:7.1f} ms{large * 1000:9.1f} ms   ratio {large / small:.1f}")


if __name__ == "__main__":
    main()
