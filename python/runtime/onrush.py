"""Makes `import onrush` load the runtime-only package.

Python prefers a folder `onrush` to this file, so the full package wins where both are installed. The two wheels have no
file in common, and either can be removed without harm to the other.
"""

import importlib.util
import sys
from pathlib import Path

spec = importlib.util.spec_from_file_location(__name__, Path(__file__).with_name("_onrush_runtime") / "__init__.py")
assert spec is not None and spec.loader is not None
sys.modules[__name__] = package = importlib.util.module_from_spec(spec)
spec.loader.exec_module(package)
