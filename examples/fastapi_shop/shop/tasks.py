from decimal import Decimal

from pydantic import BaseModel, PositiveInt

from tasklet_container import tasklet

from .database import Order, Session

UNIT_PRICE = Decimal("2.50")


class Basket(BaseModel):
    item: str
    quantity: PositiveInt


class Quote(BaseModel):
    basket: Basket
    total: Decimal


@tasklet
def quote(basket: Basket) -> Quote:
    return Quote(basket=basket, total=UNIT_PRICE * basket.quantity)


@tasklet(retries=5)
async def make_receipt(order_id: int) -> str:
    async with Session.begin() as session:
        order = await session.get_one(Order, order_id)
        order.receipt = f"{order.quantity} x {order.item}: {UNIT_PRICE * order.quantity}"
        return order.receipt
