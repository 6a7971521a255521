"""The same routes as django_site.py. `?lock=NAME` is refused if busy, and `?queue=NAME` waits its turn."""

import asyncio
import os
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.responses import PlainTextResponse, StreamingResponse

from crosslock.web import ASGIMiddleware

app = FastAPI(default_response_class=PlainTextResponse)
app.add_middleware(
    ASGIMiddleware, name=lambda scope: Request(scope).query_params.get("lock"), retry_after=2.5
)
app.add_middleware(ASGIMiddleware, name=lambda scope: Request(scope).query_params.get("queue"), timeout=60)


async def lose(request):
    request.scope["crosslock.held"].set_max_hold(0.001)
    await request.scope["crosslock.held"].wait_lost()


@app.get("/")
def home():
    return str(os.getpid())


@app.get("/deposit")
async def deposit(request: Request, file: Path):
    token = await request.scope["crosslock.held"].fencing_token()
    lines = file.read_text()
    await asyncio.sleep(0.002)
    file.write_text(f"{lines}{token}\n")
    return "done"


@app.get("/work")
async def work(file: Path):
    file.touch()
    while file.exists():
        await asyncio.sleep(0.02)
    return "done"


@app.get("/stream")
def stream(request: Request, file: Path, end: str = ""):
    async def lines():
        yield "first\n"
        while file.exists():
            yield "more\n"
            await asyncio.sleep(0.02)
        if end == "fail":
            raise KeyError
        if end == "lose":
            await lose(request)
        yield "last\n"

    return StreamingResponse(lines())


@app.get("/fail")
def fail():
    raise KeyError


@app.get("/lose")
async def lose_and_answer(request: Request):
    await lose(request)
    return "done"
