"""The stable id of an image: a file, one of its frames, or one of its boxes."""

import hashlib


def derive_image_id(digest: str, file: str) -> str:
    """Return the id of an image that is first imported with pixel ``digest`` and name ``file``.

    The name distinguishes identical copies, and the digest salts its hash. The id is stored from
    then on, so a box keeps it when it moves. The prefix stops spreadsheets from parsing a number.
    """
    data = f"{digest}{file}".encode(errors="surrogatepass")
    return f"img_{hashlib.sha256(data).hexdigest()[:16]}"
