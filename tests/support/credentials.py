"""Made-up credentials."""

import base64
import random
import textwrap

KEY_BODY = textwrap.wrap(base64.b64encode(random.Random(1).randbytes(1217)).decode(), 64)
BEGIN, END = "-----BEGIN PRIVATE KEY-----", "-----END PRIVATE KEY-----"
KEY = "\n".join([BEGIN, *KEY_BODY, END, ""])
