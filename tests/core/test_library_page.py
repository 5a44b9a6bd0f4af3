import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "library.md"


def test_the_library_page_runs_as_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for code in re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL):
        exec(code, names)
    assert names["report"].validation.balanced_accuracy > 0.8
    assert names["answer"].label == "nucleolar"
    assert "RandomForestClassifier" in names["forest"].no_model_reason
    assert len(names["comparison"].rows) == 3
    assert names["own_model"].classes == names["report"].classes
    assert names["scores"].mean() > 0.9
