"""Arithmetic that sizing needs on every device."""


def pieces(total: int, size: int) -> int:
    return -(-total // size)
