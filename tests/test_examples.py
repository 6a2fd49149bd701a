"""The programs in examples/ and the code in the Python API's pages run as written."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_demo(platform, capsys):
    runpy.run_path(str(ROOT / "examples/demo.py"), run_name="__main__")
    assert capsys.readouterr().out.count("matches jax.numpy") == 3


@pytest.mark.parametrize("name", ["softmax", "matmul", "attention", "transformer"])
def test_example(name, platform, capsys, monkeypatch):
    """Each compares itself with plain JAX or NumPy."""
    monkeypatch.syspath_prepend(ROOT / "examples")
    runpy.run_path(str(ROOT / f"examples/{name}.py"), run_name="__main__")
    assert "match" in capsys.readouterr().out


@pytest.mark.parametrize(
    "page",
    [
        "docs/debugging.md",
        "docs/jax.md",
        "docs/jax-triton.md",
        "docs/launching.md",
        "docs/tuning.md",
    ],
)
def test_page(page, tmp_path):
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)
    assert blocks
    script = tmp_path / "page.py"
    script.write_text("\n".join(blocks))
    runpy.run_path(str(script))
