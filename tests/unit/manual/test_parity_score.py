"""The manual's score and its list of differences are those of the parity suite."""

import re
from pathlib import Path

from tests.parity.scenario import Refused, Same, Shown, Warned, all_scenarios

PAGE = (Path(__file__).parents[3] / "docs/reference/parity.md").read_text()
SCENARIOS = all_scenarios()


def test_the_score_is_the_suites():
    def score(scenarios):
        kinds = [type(scenario.in_a_tenant) for scenario in scenarios]
        return [len(kinds), *map(kinds.count, (Same, Refused, Warned, Shown))]

    areas = {scenario.area for scenario in SCENARIOS}
    expected = {area: score(s for s in SCENARIOS if s.area == area) for area in areas}
    rows = re.findall(r"(?m)^\| `?(\w+)`? \|((?: \d+ \|){5})$", PAGE)
    stated = {area: [int(number) for number in re.findall(r"\d+", row)] for area, row in rows}
    assert stated == expected | {"All": score(SCENARIOS)}


def test_each_difference_is_listed_under_its_kind():
    sections = dict(re.findall(r"(?ms)^## (\w+)[^\n]*\n(.*?)(?=^## |\Z)", PAGE))
    for kind in (Refused, Warned, Shown):
        listed = re.findall(r"(?m)\| `(\w+)` \|$", sections[kind.__name__])
        assert sorted(listed) == sorted(s.name for s in SCENARIOS if type(s.in_a_tenant) is kind)


def test_the_page_names_no_scenario_that_has_gone():
    assert set(re.findall(r"(?m)\| `(\w+)` \|$", PAGE)) <= {s.name for s in SCENARIOS}


def test_no_two_scenarios_share_a_name():
    assert len({scenario.name for scenario in SCENARIOS}) == len(SCENARIOS)
