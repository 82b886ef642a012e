from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("django_shop", "0001_initial")]
    operations = [
        migrations.RunSQL(
            "INSERT INTO django_shop_product (sku, cents, stock) "
            "VALUES ('tea', 450, 5000), ('teapot', 3900, 3)"
        )
    ]
