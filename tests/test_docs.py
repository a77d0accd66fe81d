import re
from pathlib import Path


def test_the_guide_runs(capsys):
    guide = (Path(__file__).parents[1] / "docs" / "guide.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", guide, re.DOTALL)), {})
    assert "(('L1', 'L2'), ('L1', 'L3'))\n4.70" in capsys.readouterr().out
