import shutil
import subprocess
import sys
from pathlib import Path

from support import ROOT


def test_pip_installs_the_folder(tmp_path: Path) -> None:
    source, site = shutil.copytree(ROOT / "python", tmp_path / "source"), tmp_path / "site"
    offline = ["--no-index", "--no-build-isolation", "--no-deps"]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *offline, "--target", site, source], check=True)
    command = [sys.executable, "-c", "import cubind; print(cubind.__file__, cubind.open_memory.__name__)"]
    assert subprocess.check_output(command, cwd=site, text=True) == f"{site}/cubind/__init__.py open_memory\n"
    assert (site / "cubind/py.typed").exists()
