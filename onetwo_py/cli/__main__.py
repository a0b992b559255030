"""`python -m onetwo_py.cli` is the `onetwo` command."""

import sys

from onetwo_py.cli.main import main

sys.exit(main())
