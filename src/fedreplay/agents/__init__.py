"""SPADE server and client, their messages, and the embedded XMPP server."""

import sys
from types import ModuleType

# SPADE imports pyjabber, whose upload service makes a temporary folder on import and never removes
# it. Nothing here uploads, and a process that is killed cannot clean up, so it is left out.
_uploads = ModuleType("pyjabber.plugins.xep_0363.upload_server")
vars(_uploads)["UploadHttpServer"] = object
sys.modules.setdefault(_uploads.__name__, _uploads)
