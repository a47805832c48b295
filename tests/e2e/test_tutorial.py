"""The tenant tutorial works as it is written, on the node that all these tests share."""

import pytest

from tests.support.tutorial import follow


@pytest.mark.smoke
def test_an_application_runs_in_a_new_tenant(host, no_tenant_is_left, tmp_path, monkeypatch):
    monkeypatch.setenv("SHELL", "bash")
    (tmp_path / ".tenantry").symlink_to(host.folder.path)
    skipping = ("apt-get install", "make install", ".venv/bin/tenantry dev down")
    follow("first-tenant.md", tmp_path, skipping=skipping)
