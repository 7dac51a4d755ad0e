from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException
from sqlalchemy import func, select

from tasklet_container import Unavailable, connect

from . import tasks
from .database import Base, Order, Session, engine

STOCK = 100

container = connect(lazy=True, patience="2s")
quote = container.tasklet(tasks.quote)
make_receipt = container.tasklet(tasks.make_receipt)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    yield
    await engine.dispose()


app = FastAPI(lifespan=lifespan)


@app.post("/orders", status_code=201)
async def place_order(basket: tasks.Basket) -> dict[str, int]:
    async with Session.begin() as session:
        session.add(order := Order(item=basket.item, quantity=basket.quantity))
        await session.flush()
        await make_receipt.options(connection=session).aenqueue(order.id)
        sold = await session.scalar(select(func.sum(Order.quantity)).where(Order.item == basket.item))
        if sold and sold > STOCK:
            raise HTTPException(409, "Out of stock")  # This rolls back the order, and its job with it.
    return {"id": order.id}


@app.get("/orders/{id}")
async def show_order(id: int) -> dict[str, str | None]:
    async with Session() as session:
        if (order := await session.get(Order, id)) is None:
            raise HTTPException(404)
        return {"item": order.item, "receipt": order.receipt}


@app.post("/quotes")
async def make_quote(basket: tasks.Basket) -> tasks.Quote:
    try:
        return await quote.acall(basket)
    except Unavailable:
        raise HTTPException(503, "Quotes are not available just now") from None
