from django import forms
from django.db import transaction
from django.db.models import F
from django.http import HttpRequest, JsonResponse
from django.shortcuts import get_object_or_404
from django.views.decorators.http import require_GET, require_POST

from cluster import BlockingClient
from examples.django_shop.models import Invoice, Order, Product
from examples.django_shop.tasks import invoicing

# Made once, before gunicorn forks. Each worker gets connections of its own.
jobs = BlockingClient(timeout=5)


class OrderForm(forms.Form):
    product = forms.ModelChoiceField(Product.objects)
    quantity = forms.IntegerField(min_value=1, max_value=10_000)


@require_POST
@transaction.atomic
def place_order(request: HttpRequest) -> JsonResponse:
    form = OrderForm(request.POST)
    if not form.is_valid():
        return JsonResponse({"errors": form.errors}, status=400)
    order = Order.objects.create(**form.cleaned_data)
    # Enqueued any sooner, the job could run before the order is visible, or for one that is rolled back.
    # With `robust`, the order stands even if no node answers, and `catch_up` invoices it later.
    transaction.on_commit(lambda: jobs.enqueue(invoicing(order.pk)), robust=True)

    in_stock = Product.objects.filter(pk=order.product_id, stock__gte=order.quantity)
    if not in_stock.update(stock=F("stock") - order.quantity):
        transaction.set_rollback(True)
        return JsonResponse({"errors": {"quantity": ["Not that many are in stock."]}}, status=409)
    return JsonResponse({"order": order.pk}, status=201)


@require_GET
def show_order(request: HttpRequest, order_id: int) -> JsonResponse:
    order = get_object_or_404(Order, pk=order_id)
    cents = Invoice.objects.filter(order=order).values_list("cents", flat=True).first()
    return JsonResponse({"product": order.product_id, "quantity": order.quantity, "invoiced_cents": cents})
