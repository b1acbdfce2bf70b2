"""Arithmetic that sizing needs on every device."""


def ceil_div(total: int, size: int) -> int:
    return -(-total // size)
