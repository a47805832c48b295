import shutil

from tenantry.programs import processes


def test_a_program_shows_what_it_is_as_soon_as_it_has_been_started(tmp_path):
    # The kernel takes longer to lay out a large environment.
    many = {f"V{number}": "" for number in range(10_000)}
    for _ in range(100):
        process = processes.start(tmp_path, "sleeper", [shutil.which("sleep"), "600"], env=many)
        environment = process.handle.environ()
        process.child.kill()
        process.child.wait()
        assert "sleeper" in environment.values()
