"""CSV as people save it."""

import pytest

from examples.catalogue.numbers import read_number
from examples.catalogue.sheet import BadFile, Product, read_sheet

HEADER = "sku,name,price,stock\n"


@pytest.mark.parametrize(
    "text",
    [
        "sku,name,price,stock\r\n007,Tea,1249.9,1500\r\n",
        "sku,name,price,stock\r007,Tea,1249.90,1500.0",
        "sep=;\nsku;name;price;stock\n007;Tea;1.249,90 €;1.500\n",
        "sku\tname\tprice\tstock\n007\tTea\t1\u00a0249,90\t1 500\n",
        'Spring list,,,\n\n Stock , SKU ,Notes,Price,Name,\n"1,500", 007 ,new,"€1,249.90",Tea,\n,,,,,\n',
    ],
)
def test_one_product_is_read_from_each_way_of_saving_it(text):
    assert read_sheet(text) == ([Product("007", "Tea", 124990, 1500)], [])


def test_bad_rows_are_named_by_their_line_in_the_file_and_the_rest_go_on():
    products, bad = read_sheet(
        HEADER + 'a,"Two\nlines",1,1\n\nb,Mug,4,50,1\na,Again,1,1\nc,Short\n,,1,1\nd,Tin,2,0\n'
    )
    assert [product.sku for product in products] == ["a", "d"]
    assert [(row.line, row.problem.partition(":")[0]) for row in bad] == [
        (5, "it has more cells than the header"),
        (6, "its sku is on line 2 too"),
        (7, "the price is empty"),
        (8, "the sku is empty"),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "missing: sku, name, price, stock"),
        ("sku;name;stock\na;Tea;1\n", "missing: price$"),
        ("sku,name,price,stock,Price\n", "price twice"),
        (HEADER + 'a,"Tea,1,1\nb,Mug,1,1\n', "line 2 is not CSV"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused_with_the_cause(text, cause):
    with pytest.raises(BadFile, match=cause):
        read_sheet(text)


@pytest.mark.parametrize(
    ("text", "places", "cause"),
    [
        ("1.250", 2, "ambiguous"),
        ("2,000", 0, "ambiguous"),
        ("0.125", 2, "over 2 decimals"),
        ("1.5", 0, "not a whole number"),
        ("9" * 50, 0, "is over"),
        *[(text, 2, "not a number") for text in ("-1", "NaN", "$4", "1,2,3", "1.234.56", "1 2", ".", "+")],
    ],
)
def test_a_doubtful_number_is_never_guessed(text, places, cause):
    with pytest.raises(ValueError, match=cause):
        read_number("price", text, places)
