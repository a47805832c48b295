import re

import pytest

from tests.support.waiting import eventually


@pytest.mark.smoke
def test_it_shows_the_leader_its_controllers_and_the_standby(host):
    def check():
        result = host.cli("status", "-n", "kube-public")
        assert result.returncode == 0, result.stdout + result.stderr
        lease = host.get("lease", "tenantry", "tenantry-system")["spec"]
        assert re.findall(r"^Leader: +(\S+),", result.stdout, re.M) == [lease["holderIdentity"]]
        assert len(re.findall(r"^Standby: +pod tenantry-", result.stdout, re.M)) == 1
        return result.stdout

    assert "capi, clusterversion, snapshot, stacks, syncer, virtualcluster\n" in eventually(check)
