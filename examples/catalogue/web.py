"""Sellers upload a file, and ask how its import is going."""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any, Literal

from fastapi import Depends, FastAPI, HTTPException, Path, Request, Response
from fastapi.responses import JSONResponse

from cluster import Client, ClusterFull, InvalidInput, NotFound, Unavailable
from examples.catalogue import database
from examples.catalogue.sheet import Product
from examples.catalogue.tasks import QUEUE, import_catalogue

LARGEST_FILE = 10 * 1024**2


@asynccontextmanager
async def lifespan(api: FastAPI) -> AsyncIterator[None]:
    async with Client(timeout=5) as api.state.jobs:
        yield


def jobs(request: Request) -> Client:
    client: Client = request.app.state.jobs
    return client


api = FastAPI(title="Catalogue import", lifespan=lifespan)

Jobs = Annotated[Client, Depends(jobs)]
Seller = Annotated[int, Path(ge=1, lt=2**63)]
Encoding = Literal["utf-8-sig", "utf-16", "cp1252"]


@api.post("/sellers/{seller}/imports", status_code=202)
async def start_import(
    seller: Seller, request: Request, response: Response, client: Jobs, encoding: Encoding = "utf-8-sig"
) -> dict[str, Any]:
    text = await _read_text(request, encoding)
    id = f"{seller}-{hashlib.sha256(text.encode()).hexdigest()[:24]}"
    # The file may be larger than a payload, so the job carries only its name.
    await asyncio.to_thread(_save_upload, id, text)
    job = await client.enqueue(import_catalogue.bind(seller, id).options(id=id))
    response.headers["Location"] = f"/imports/{id}"
    return {"id": id, "duplicate": job.duplicate, "state": job.state}


@api.get("/imports/{id}")
async def show_import(id: str, client: Jobs) -> dict[str, Any]:
    try:
        job = await client.get(id, QUEUE)
    except (NotFound, InvalidInput):
        raise HTTPException(404, "there is no such import") from None
    error = job.error.reason if job.error else None
    return {
        "state": job.state,
        "attempt": job.attempt,
        "progress": job.progress,
        "result": job.result,
        "error": error,
    }


@api.get("/sellers/{seller}/products")
def list_products(seller: Seller) -> list[Product]:
    with database.connect() as shop:
        return shop.products(seller)


@api.exception_handler(Unavailable)
@api.exception_handler(ClusterFull)
def try_again(request: Request, error: Exception) -> Response:
    """Sending a file again is always safe, since its id is its hash."""
    return JSONResponse({"detail": "imports are unavailable; try again"}, 503, {"Retry-After": "10"})


async def _read_text(request: Request, encoding: Encoding) -> str:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > LARGEST_FILE:
            raise HTTPException(413, f"a file may have {LARGEST_FILE // 1024**2} MiB")
    try:
        return body.decode(encoding)
    except UnicodeDecodeError as error:
        advice = 'save it as "CSV UTF-8", or add ?encoding=cp1252 or ?encoding=utf-16'
        raise HTTPException(
            422, f"the file is not {error.encoding} at byte {error.start}: {advice}"
        ) from None


def _save_upload(id: str, text: str) -> None:
    with database.connect() as shop:
        shop.save_upload(id, text)
