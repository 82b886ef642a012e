from cluster import App, Retry, current_job

app = App()


@app.task(retry=Retry(attempts=4))
async def greet(name: str) -> str:
    if current_job().attempt == 1:
        raise ConnectionError("a hiccup")  # the job is retried a second later
    return f"Hello, {name}!"
