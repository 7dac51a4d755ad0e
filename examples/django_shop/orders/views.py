from django.db import transaction
from django.http import Http404, JsonResponse
from django.tasks.exceptions import TaskResultDoesNotExist
from django.views.decorators.http import require_POST

from .models import Order
from .tasks import send_receipt

IN_STOCK = {"tea", "cups"}


@require_POST
def place_order(request):
    with transaction.atomic():
        order = Order.objects.create(item=request.POST["item"])
        result = send_receipt.enqueue(order.pk)
        if order.item not in IN_STOCK:
            transaction.set_rollback(True)  # The job goes with the order.
            return JsonResponse({"error": "out of stock"}, status=409)
    return JsonResponse({"order": order.pk, "receipt": result.id}, status=201)


def receipt(request, id):
    try:
        result = send_receipt.get_result(id)
    except TaskResultDoesNotExist:
        raise Http404 from None
    text = result.return_value if result.status == "SUCCESSFUL" else None
    return JsonResponse({"status": result.status, "text": text})
