from django.db import models


class Product(models.Model):
    sku = models.CharField(max_length=40, primary_key=True)
    cents = models.PositiveIntegerField()
    stock = models.PositiveIntegerField()


class Order(models.Model):
    product = models.ForeignKey(Product, models.PROTECT)
    quantity = models.PositiveSmallIntegerField()


class Invoice(models.Model):
    order = models.OneToOneField(Order, models.PROTECT)
    cents = models.PositiveIntegerField()
