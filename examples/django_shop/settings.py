import secrets

SECRET_KEY = secrets.token_hex()  # nothing here is signed
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
INSTALLED_APPS = ["examples.django_shop"]
ROOT_URLCONF = "examples.django_shop.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": "shop.sqlite3",
        # Several processes write, so each takes the lock as its transaction begins, and waits for it.
        "OPTIONS": {"transaction_mode": "IMMEDIATE", "timeout": 30},
    }
}
