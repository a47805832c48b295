import re

import pytest

from tests.support.waiting import eventually


@pytest.mark.smoke
def test_it_shows_the_leader_its_controllers_and_the_other_replica(host):
    def check():
        result = host.cli("status", "-n", "kube-public")
        assert result.returncode == 0, result.stdout + result.stderr
        lease = host.get("lease", "tenantry", "tenantry-system")["spec"]
        assert re.findall(r"^Leader: +(\S+),", result.stdout, re.M) == [lease["holderIdentity"]]
        assert len(re.findall(r"^Replica: +tenantry-", result.stdout, re.M)) == 1
        assert re.findall(r"^tenantry-\S+ +(\d+) ", result.stdout, re.M) == ["60", "60"]
        return result.stdout

    assert "capi, clusterversion, snapshot, stacks, syncer, virtualcluster\n" in eventually(check)
