import re
import subprocess
import sys


def test_the_demo_tunes_and_compares(pytestconfig):
    demo = pytestconfig.rootpath / "examples" / "demo.py"
    output = subprocess.check_output([sys.executable, demo, "--trials", "2", "--seconds", "100"], text=True)
    assert "2 trials" in output
    assert re.findall(r"(\w+) +[\d.]+ ms +[\d.]+ GFLOP/s", output) == ["default", "best", "NumPy"]
