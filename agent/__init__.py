"""The program on each node. It needs Python 3.9 and nothing but the standard library."""

VERSION = "2.0.0"
USER_AGENT = f"trainvitals-agent/{VERSION}"
