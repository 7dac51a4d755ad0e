from django.urls import path
from orders import views

urlpatterns = [path("orders", views.place_order), path("receipts/<id>", views.receipt)]
