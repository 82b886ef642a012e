"""What the client's reference assumes a node to have."""

from cluster import App

app = App()


@app.task
async def add(a: int, b: int) -> int:
    return a + b
