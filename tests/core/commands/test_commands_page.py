import re
import shlex
import shutil
from pathlib import Path

from classifier_core.commands import main
from classifier_core.datasets.example import write_example

PAGE = Path(__file__).parents[3] / "docs" / "commands.md"


def test_the_commands_page_runs_as_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("cells", "other-hospital")):
        write_example(Path(name), seed, specimens_per_class=2, cells_per_specimen=3)
    shutil.copy(next(Path("cells").rglob("*.png")), "cell.png")

    lines = re.search(r"```sh\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)[1].splitlines()
    assert [main(shlex.split(line)[1:]) for line in lines] == [0] * len(lines)
    assert Path("repeat/predictions.csv").read_text() == Path("result/predictions.csv").read_text()
