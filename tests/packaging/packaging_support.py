import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
VERSION = re.search(r"project\(cotan VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]


def run(*command, **options):
    """Returns what a command printed, and fails the test with all of it if the command fails."""
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=1200, check=False, **options
    )
    assert result.returncode == 0, f"{command}\n{result.stdout}\n{result.stderr}"
    return result.stdout
