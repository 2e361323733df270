"""The entry point of `python -m mlstan`."""

from mlstan.cli import main

raise SystemExit(main())
