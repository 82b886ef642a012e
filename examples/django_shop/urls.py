from django.urls import path

from examples.django_shop import views

urlpatterns = [path("orders", views.place_order), path("orders/<int:order_id>", views.show_order)]
