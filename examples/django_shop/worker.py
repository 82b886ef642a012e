"""For the nodes: Django must be set up before any model is imported."""

import django

django.setup()

from examples.django_shop.tasks import app as app  # noqa: E402
