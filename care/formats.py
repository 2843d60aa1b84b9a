"""Numbers and long texts, as a person reads them."""


def duration(seconds: float) -> str:
    size, unit = (3600, "h") if seconds >= 6000 else (60, "min") if seconds >= 100 else (1, "s")
    return f"{seconds / size:,.1f} {unit}"


def amount(count: float) -> str:
    size, unit = (1e9, "B") if count >= 1e9 else (1e6, "M") if count >= 1e6 else (1e3, "k") if count >= 1e4 else (1, "")
    return f"{count / size:,.{bool(unit):d}f}{unit}"


def shortened(text: str, most: int) -> str:
    """Without its middle, if it has more characters than that."""
    return text if len(text) <= most else f"{text[: most // 2]} … {text[-most // 2 :]}"
