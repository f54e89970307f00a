"""Run the benchmarks named, or all of them, each in a process of its own."""

import platform
import re
import subprocess
import sys
from pathlib import Path

from hedgerow.auditing.environment import versions
from hedgerow.core.threads import thread_count

sources = sorted(Path(__file__).parent.glob("[a-z]*.py"))
runnable = [path.stem for path in sources if '__name__ == "__main__"' in path.read_text()]
cpuinfo = Path("/proc/cpuinfo")
model = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
print(f"{model[1] if model else platform.machine()}, {thread_count()} threads")
print(", ".join(f"{name} {version}" for name, version in versions().items()), flush=True)
failed = [
    name
    for name in sys.argv[1:] or runnable
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode
]
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
