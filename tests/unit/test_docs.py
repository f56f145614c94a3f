"""The manual lists exactly what the code has. Its examples are run by tests/lab/test_recipes.py."""

import re
from pathlib import Path

import pytest

import fabroll
from fabroll.inventory.settings import SPECS
from fabroll.model.findings import Code

CHECKOUT = Path(__file__).parents[2]
PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]


def page(name):
    return (CHECKOUT / "docs" / name).read_text()


def test_the_findings_page_has_every_code_as_it_is_declared():
    rows = re.findall(r"^\| `([a-z-]+)` \| (\w+) \| .+ \| (.+) \|$", page("findings.md"), re.MULTILINE)
    codes = [
        code
        for family in Code.__subclasses__()
        if family.__module__.startswith("fabroll.")
        for code in family
    ]
    kinds = {("error", True): "error", ("error", False): "firm", ("warning", True): "warning"}
    declared = [
        (str(code), kinds[code.value.severity, code.value.waivable], code.value.remedy) for code in codes
    ]
    assert sorted(rows) == sorted(declared)


def test_the_reference_has_every_task():
    assert [name for name in fabroll.ns.task_names if f"`{name}`" not in page("reference.md")] == []


@pytest.mark.parametrize("name", SPECS)
def test_every_setting_is_in_the_manual(name):
    spec = SPECS[name]
    as_flag = f"| `--{name.replace('_', '-')}` |" in page("reference.md") and spec.help in page(
        "reference.md"
    )
    assert as_flag or (spec.aliases and f"`{name}`" in page("openshift.md"))
    assert [alias for alias in spec.aliases if f"`{alias}`" not in page("openshift.md")] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", path.read_text()):
        linked = path.parent / target if target else path
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)$", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings]


def test_the_readme_links_every_page_and_shows_only_commands_that_are_tested():
    readme = PAGES[0].read_text()
    assert [path.name for path in PAGES[1:] if f"docs/{path.name}" not in readme] == []
    blocks = re.findall(r"```sh\n(.*?)```", readme, re.DOTALL)
    commands = [
        line for block in blocks for line in block.replace("\\\n", "").splitlines() if line.startswith("fab")
    ]
    recipes = " ".join(page("recipes.md").replace("\\\n", "").split())
    assert commands
    assert [command for command in commands if " ".join(command.split()) not in recipes] == []
