"""Plain functions, so the ORM works as it does in a view."""

from collections.abc import Iterator

from django.db import close_old_connections

from cluster import App, Call, CurrentJob, Every, Retry, current_job
from examples.django_shop.models import Invoice, Order

app = App()


@app.middleware
def fresh_connections(job: CurrentJob) -> Iterator[None]:
    """What Django does around each request."""
    close_old_connections()
    try:
        yield
    finally:
        close_old_connections()


@app.task(queue="invoices", retry=Retry(attempts=5, never=Order.DoesNotExist))
def issue_invoice(order_id: int) -> int:
    order = Order.objects.select_related("product").get(pk=order_id)
    # A job may run twice, so it must find the invoice that it has already made.
    invoice, _ = Invoice.objects.get_or_create(
        order=order, defaults={"cents": order.quantity * order.product.cents}
    )
    return int(invoice.cents)


def invoicing(order_id: int) -> Call[int]:
    return issue_invoice.bind(order_id).options(id=f"invoice-{order_id}")


@app.task(queue="invoices", schedule=Every(300), keep_success=3600)
def catch_up() -> int:
    """The web process can die between its commit and its enqueue. Ids make it safe to enqueue again."""
    uninvoiced = list(Order.objects.filter(invoice=None).values_list("pk", flat=True))
    return sum(not current_job().enqueue_blocking(invoicing(order_id)).duplicate for order_id in uninvoiced)
