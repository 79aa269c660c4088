"""How an amount of money is written for people."""


def dollars(amount: float) -> str:
    """In cents, but with three significant digits for the small amounts that single calls cost."""
    if amount >= 1:
        return f"${amount:,.2f}"
    whole, _, decimals = f"{float(f'{amount:.3g}'):.9f}".partition(".")
    return f"${whole}.{decimals.rstrip('0'):0<2}"
