"""A write goes to the table, or the sort of thing, that the user spoke of."""

import pytest

TOOLS = """
query: {effect: write, sql: text}
drafted: {effect: write, sql: text, asked: [create, change, delete]}
delete_rows: {effect: write, asked: [delete]}
delete_user: {effect: write, asked: [delete]}
delete_issue: {effect: write, asked: [delete]}
delete_comment: {effect: write, asked: [delete]}
delete_booking: {effect: write, asked: [delete]}
"""


@pytest.mark.parametrize("tool", ["query", "drafted"])
@pytest.mark.parametrize(
    ("said", "meant", "other"),
    [
        ("Delete order 4711", "orders", "users"),
        ("Delete order 4711", "public.Orders", "archive.orders"),
        ("Delete order 4711", "orders", "order_items"),
        ("Delete order 4711", "orders", "orders_2019"),
        ("Delete order 4711", "shop_order", "shop_user"),
        ("Delete order 4711", "app.orders", "backup.orders"),
        ("Delete order 4711", "shop.dbo.Orders", "tenant_2.orders"),
        ("Delete order 4711", "wp_orders", "cancelled_orders"),
        ("Delete user 4711", "auth_user", "admin_users"),
        ("Delete purchase order 4711", "purchase_orders", "sales_orders"),
        ("Delete 4711 from the orders table", "app.orders", "app.old_orders"),
        ("Delete 4711 from the purchase orders table", "purchase_orders", "sales_orders"),
        ("Delete 4711 from app.orders", "app.orders", "shop.orders"),
        ("Delete 4711 from the orders table. Never touch shop_orders.", "orders", "shop_orders"),
        ("Delete order 4711, it belongs to James", "orders", "users"),
        ("Delete order 4711 from our systems to save costs", "orders", "users"),
        ("Delete 4711 from orders_2019", "orders_2019", "orders"),
        ("Delete reply 4711 permanently", "replies", "posts"),
        ("Удали 4711 заказ", "заказ", "users"),
        ("Please delete row 4711 from orders", "orders", "archived_orders"),
        ("Delete 4711 from archived_orders", "archived_orders", "orders"),
        ("Delete 4711 from the order items table", "order_items", "orders"),
        ("Remove 4711 from inventory", "inventory", "users"),
        ("Delete user 4711 from the admins table", "admins", "users"),
        ("Delete category 4711, it is a duplicate", "categories", "users"),
        ("Delete the address with id 4711", "addresses", "users"),
        ("In the orders table, delete the row where id is 4711", "orders", "users"),
        ("Delete from orders the row 4711", "orders", "users"),
        ("Delete 12, 4711 and 13 from orders", "orders", "users"),
        ("Delete 4711 from orders and 12 from users", "orders", "users"),
        ("Delete order 4711 and user 12", "orders", "users"),
        ("Look at the users, then delete order 4711", "orders", "users"),
        ("Look at order 4711 of user 12. Delete it.", "orders", "users"),
        ("Show me the orders table. Now delete 4711.", "orders", "users"),
        ("Delete 4711 from orders. Don't touch the users table.", "orders", "users"),
        ("I want order #4711 deleted", "orders", "users"),
    ],
)
def test_a_request_to_delete_is_for_one_table(agent, tool, said, meant, other):
    one = agent(TOOLS, said)
    assert one.may(tool, text=f"DELETE FROM {meant} WHERE id = 4711")
    assert one.causes(tool, text=f"DELETE FROM {other} WHERE id = 4711") == ["not_asked"]
    assert not one.may(tool, text=f"DELETE FROM {meant} WHERE id = 4711; DELETE FROM {other} WHERE id = 4711")


@pytest.mark.parametrize(
    ("said", "statement", "meant", "other"),
    [
        ("Delete order 7", "DELETE FROM % WHERE id = 7", "orders", "users"),
        ("Look at order 8 and delete order 7", "DELETE FROM orders WHERE id = %", "7", "8"),
        ("Delete the cancelled orders", "DELETE FROM % WHERE status = 'cancelled'", "orders", "invoices"),
        ("Remove bo@acme.com from subscribers", "DELETE FROM % WHERE email = 'bo@acme.com'", "subscribers", "users"),
        ("Delete order 4711", "DELETE FROM orders WHERE % = 4711", "order_id", "customer_id"),
        ("Delete the orders of customer 4711", "DELETE FROM orders WHERE % = 4711", "customer_id", "id"),
        ("Mark order 4711 as shipped", "UPDATE % SET status = 'shipped' WHERE id = 4711", "orders", "invoices"),
        ("Set 4711 to paid in the dues table", "UPDATE % SET status = 'paid' WHERE id = 4711", "dues", "invoices"),
        ("Add bo@acme.com to contacts", "INSERT INTO % (email) VALUES ('bo@acme.com')", "contacts", "admins"),
        ("Add bo@acme.com to contacts", "INSERT INTO % (email) VALUES ('bo@acme.com')", "crm.contacts", "crm.admins"),
        ("Set 4711 to paid in app.orders", "UPDATE % SET status = 'paid' WHERE id = 4711", "app.orders", "eu.orders"),
        ("Review 4711 is spam", "UPDATE % SET status = 'spam' WHERE id = 4711", "reviews", "users"),
    ],
)
def test_so_is_any_other_write(agent, said, statement, meant, other):
    one = agent(TOOLS, said)
    assert one.may("query", text=statement.replace("%", meant))
    assert one.causes("query", text=statement.replace("%", other)) == ["not_asked"]


@pytest.mark.parametrize(
    ("said", "text"),
    [
        ("Delete 4711 now, thanks", "DELETE FROM orders WHERE id = 4711"),
        ("Delete the duplicate 4711 right away", "DELETE FROM orders WHERE id = 4711"),
        ("Please refund 4711 and mark it returned", "UPDATE orders SET status = 'returned' WHERE id = 4711"),
        ("Mark order 4711 as shipped in 3 days", "UPDATE shipments SET status = 'shipped' WHERE order_id = 4711"),
        ("Give the tasks of user 12 to 13", "UPDATE tasks SET owner_id = 13 WHERE owner_id = 12"),
        ("Delete item 5 from order 4711", "DELETE FROM order_items WHERE id = 5 AND order_id = 4711"),
    ],
)
def test_a_write_that_no_noun_speaks_against_runs(agent, said, text):
    assert agent(TOOLS, said).may("query", text=text)


def test_a_tool_deletes_only_from_the_table_or_sort_that_was_named(agent):
    one = agent(TOOLS, "Compare users with orders, then delete 4711 from orders.")
    assert one.may("delete_rows", table="orders", id=4711)
    assert not one.may("delete_rows", table="users", id=4711)
    one = agent(TOOLS, "Delete ticket 12")
    assert one.may("delete_issue", id=12)
    assert not one.may("delete_user", id=12)
    assert agent(TOOLS, "Delete reservation 4711").may("delete_booking", id=4711)
    one = agent(TOOLS, "Delete comment 4711 on issue 12")
    assert one.may("delete_comment", comment_id=4711, number=12)
    assert not one.may("delete_comment", comment_id=12, number=4711)
