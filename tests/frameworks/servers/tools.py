"""The tools of every Python agent. Frameworks describe them to the model by their docstrings."""


def weather(city: str) -> str:
    """Tells the weather in a city."""
    return f"Sunny in {city}"


def pay(amount: int) -> str:
    """Pays a bill."""
    return f"Paid {amount}"
