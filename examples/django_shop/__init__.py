"""A Django shop: jobs enqueued after the commit, and plain `def` tasks that use the ORM."""

import os

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "examples.django_shop.settings")
