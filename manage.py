#!/usr/bin/env python
"""The `trainvitals` command, from a checkout."""

from console.cli import main

if __name__ == "__main__":
    main()
