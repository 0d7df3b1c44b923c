"""File and class names need not be valid UTF-8, but pages, pictures and TensorBoard's tags must."""


def printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
