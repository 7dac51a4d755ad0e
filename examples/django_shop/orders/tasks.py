from datetime import timedelta

from django.db.models import F
from django.tasks import task
from django.utils import timezone

from tasklet_container import run_cron, tasklet

from .models import Order


@task(queue_name="emails")
@tasklet(retries=3)
def send_receipt(order_id: int) -> str:
    order = Order.objects.get(pk=order_id)
    Order.objects.filter(pk=order_id).update(receipts_sent=F("receipts_sent") + 1)
    return f"Thank you for {order}"


@run_cron("30 2 * * *")
def forget_old_orders(days: int = 365) -> int:
    count, _ = Order.objects.filter(placed_at__lt=timezone.now() - timedelta(days=days)).delete()
    return count
