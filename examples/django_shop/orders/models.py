from django.db import models


class Order(models.Model):
    item = models.CharField(max_length=100)
    placed_at = models.DateTimeField(auto_now_add=True)
    receipts_sent = models.IntegerField(default=0)

    def __str__(self):
        return f"order {self.pk}: {self.item}"
