"""Opens what LangGraph's EncryptedSerializer stored."""

import os
from contextlib import suppress

KEY_VARIABLE = "LANGGRAPH_AES_KEY"


def decrypt(data: bytes) -> bytes | None:
    """Return the plain bytes, or None if the key in the environment does not open them."""
    from Crypto.Cipher import AES

    key = os.environ.get(KEY_VARIABLE, "").encode()
    # The serializer's mode is not stored. Both of these lay a value out alike, and only the right one verifies.
    for mode in (AES.MODE_EAX, AES.MODE_GCM):
        with suppress(ValueError):
            return AES.new(key, mode, nonce=data[:16]).decrypt_and_verify(data[32:], data[16:32])
    return None
