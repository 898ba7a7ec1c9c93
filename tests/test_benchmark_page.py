"""The commit name under which benchmark jobs are stored and published."""

import subprocess

from page import get_commit


def test_each_uncommitted_state_of_the_code_has_its_own_name(tmp_path, monkeypatch):
    def run_git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=tmp_path, text=True).strip()

    def write_and_get_commit(name, text):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        return get_commit()

    monkeypatch.setattr("page.PAGE", tmp_path / "docs/results.md")
    (tmp_path / "sb3_maxent").mkdir()
    (tmp_path / "sb3_maxent/tracked.py").write_text("0")
    run_git("init")
    run_git("add", ".")
    run_git("commit", "--message", "Initial commit")
    head = run_git("rev-parse", "--short", "HEAD")
    assert write_and_get_commit("docs/results.md", "a table") == head
    paths = ("sb3_maxent/tracked.py", "benchmarks/untracked.py")
    names = {write_and_get_commit(path, text) for path in paths for text in "12"}
    assert len(names) == 4 and all(name.startswith(f"{head}-dirty-") for name in names)
