from datetime import timedelta

from django.utils import timezone

from .models import Order


def test_an_order_gets_its_receipt(client, db, tasklets):
    placed = client.post("/orders", {"item": "tea"}).json()
    assert Order.objects.get().receipts_sent == 1
    assert client.get(f"/receipts/{placed['receipt']}").json()["text"].endswith("tea")


def test_a_refused_order_gets_none(client, db, tasklets):
    assert client.post("/orders", {"item": "gold"}).status_code == 409
    assert tasklets.ran() == []


def test_old_orders_go_at_night(db, tasklets):
    Order.objects.create(item="tea")
    Order.objects.update(placed_at=timezone.now() - timedelta(days=400))
    tasklets.advance(days=1)
    assert not Order.objects.exists()
