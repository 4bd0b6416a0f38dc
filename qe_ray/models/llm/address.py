"""Where requests go, and which key goes with them."""

import os
from urllib.parse import urlsplit

from qe_ray.errors import UserError

KEY_VARIABLE = "QE_RAY_LLM_KEY"
_EXAMPLE = "such as http://localhost:8000/v1"


def checked_url(url: str | None) -> str:
    """The URL that /chat/completions is added to. No message repeats a refused one, since it may hold a secret."""
    if not url:
        raise UserError(f"An LLM needs --llm-url, the address of its server, {_EXAMPLE}. There is no default.")
    try:
        parts = urlsplit(url.strip())
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        (parts.hostname or "").encode("idna")
    except ValueError:
        is_valid = False
    if not is_valid or " " in parts.netloc or not url.strip().isprintable():
        raise UserError(f"--llm-url is not a web address. Give one that starts with http:// or https://, {_EXAMPLE}.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise UserError(f"--llm-url must not hold a user, password or query. Put the key in {KEY_VARIABLE}.")
    path = parts.path.rstrip("/")
    return parts._replace(path=path.removesuffix("/chat/completions") if path else "/v1").geturl()


def key_for(url: str) -> str:
    """Empty if there is none. Many people have OPENAI_API_KEY set all the time, so that one goes to OpenAI alone."""
    parts = urlsplit(url)
    is_openai = parts.scheme == "https" and f".{parts.hostname}".endswith(".api.openai.com")
    variable = "OPENAI_API_KEY" if is_openai and not os.environ.get(KEY_VARIABLE) else KEY_VARIABLE
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UserError(f"The key in {variable} holds a line break or a character outside ASCII. Copy it again.")
    return key
