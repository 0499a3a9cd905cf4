"""RFC 19 job ids."""

_BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"


def f58(jobid: int, prefix: str = "ƒ") -> str:
    """A job id in the form that Flux shows. Flux also reads it with a plain ``f`` in front."""
    digits = ""
    while jobid or not digits:
        jobid, digit = divmod(jobid, 58)
        digits = _BASE58[digit] + digits
    return prefix + digits
