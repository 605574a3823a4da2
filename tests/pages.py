"""Run a docs page from top to bottom, in a folder of its own.

`python` blocks share one namespace. `sh` blocks run in bash, a command at a time; each must exit
0 unless it ends in `# exits N`. A comment on the line before a block changes that:

    <!-- file: NAME -->       the block is saved as NAME
    <!-- not run: REASON -->  the block is passed over

A page that needs a server says `<!-- tested by: tests/FILE.py -->`, and that test calls `run_page`.
"""

import os
import re
import subprocess
import sys
import types
from pathlib import Path

ROOT = Path(__file__).parent.parent
_BLOCK = re.compile(r"^(?:<!-- (file|not run): ([^\n]+) -->\n)?```(\w*)\n(.*?)^```$", re.M | re.S)


def run_page(page, folder, **environment):
    """In a new process. Returns all that the page printed."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    ran = subprocess.run(
        [sys.executable, "-u", __file__, str(ROOT / page)],
        cwd=folder,
        env=os.environ | {"PATH": path} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )
    assert ran.returncode == 0, ran.stdout
    return ran.stdout


def _run_blocks(page):
    module = sys.modules["page"] = types.ModuleType("page")
    sys.path[0] = os.getcwd()
    for mark, name, language, code in _BLOCK.findall(page.read_text()):
        if mark == "file":
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(code)
        elif not mark and language == "python":
            exec(compile(code, page.name, "exec"), vars(module))
        elif not mark and language == "sh":
            for command in filter(str.strip, code.replace("\\\n", " ").splitlines()):
                expected = re.search(r"# exits (\d)", command)
                status = subprocess.run(["bash", "-o", "pipefail", "-c", command]).returncode
                assert status == (int(expected[1]) if expected else 0), f"{command}: {status}"


if __name__ == "__main__":
    _run_blocks(Path(sys.argv[1]))
