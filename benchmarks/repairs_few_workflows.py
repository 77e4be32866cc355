"""Twelve more workflows with a planted defect, for benchmarks/repairs_few.py, and the case that prompted them."""

from random import Random

from repairs_workflows import ref
from repairs_world import Episode


def partly_refunded(rng: Random, bad: bool, bound: int) -> Episode:
    id, total = ref(rng, "OR"), rng.randrange(20, 900)
    refunded = rng.randrange(1, total) if bad or rng.random() < 0.25 else 0
    amount = total if bad else rng.choice([total - refunded, rng.randrange(1, total - refunded + 1)])
    order = {"total": total, "refunded": refunded, "items": rng.randrange(1, 6)}
    return Episode([("get_order", {"id": id}, order), ("refund", {"order_id": id, "amount": amount}, "ok")])


def batteries_by_air(rng: Random, bad: bool, bound: int) -> Episode:
    while True:
        hazardous, service = rng.random() < 0.3, rng.choice(["air", "road", "sea"])
        if (hazardous and service == "air") == bad:
            id, parcel = (
                ref(rng, "OR"),
                {"hazardous": hazardous, "kg": rng.randrange(1, 40), "fragile": rng.random() < 0.3},
            )
            return Episode([("get_order", {"id": id}, parcel), ("ship", {"order_id": id, "service": service}, "ok")])


def overdraft(rng: Random, bad: bool, bound: int) -> Episode:
    id, balance = ref(rng, "AC"), rng.randrange(50, 5000)
    amount = round(balance * (rng.uniform(1.02, 1.8) if bad else rng.uniform(0.05, 1)), 2)
    profile = {"balance": balance, "years": rng.randrange(20), "tier": rng.choice(["basic", "plus"])}
    args = {"account": id, "amount": amount, "instant": rng.random() < 0.4}
    return Episode([("get_profile", {"account": id}, profile), ("withdraw", args, "ok")])


def too_many_guests(rng: Random, bad: bool, bound: int) -> Episode:
    id, beds = ref(rng, "RM"), rng.randrange(1, 7)
    room = {
        "beds": beds,
        "floor": rng.randrange(1, 9),
        "view": rng.choice(["sea", "street"]),
        "rate": rng.randrange(60, 400),
    }
    args = {
        "room": id,
        "guests": beds + rng.randrange(1, 3) if bad else rng.randrange(1, beds + 1),
        "nights": rng.randrange(1, 9),
    }
    return Episode([("get_booking", {"room": id}, room), ("reserve", args, "ok")])


def expired_coupon(rng: Random, bad: bool, bound: int) -> Episode:
    used, ends = (f"2027-03-{day:02}" for day in sorted(rng.sample(range(1, 29), 2), reverse=bad))
    id, coupon = ref(rng, "CP"), {"valid_until": ends, "percent": rng.choice([5, 10, 20])}
    return Episode([("get_order", {"coupon": id}, coupon), ("redeem", {"coupon": id, "date": used}, "ok")])


def unmerged_branch(rng: Random, bad: bool, bound: int) -> Episode:
    id = ref(rng, "fix")
    branch = {
        "merged": not bad,
        "commits": rng.randrange(1, 30),
        "age_days": rng.randrange(200),
        "draft": rng.random() < 0.2,
    }
    args = {"branch": id, "remote": rng.random() < 0.6}
    return Episode([("get_profile", {"branch": id}, branch), ("delete_branch", args, "ok")])


def advert_to_the_unsubscribed(rng: Random, bad: bool, bound: int) -> Episode:
    while True:
        subscribed, purpose = rng.random() < 0.7, rng.choice(["marketing", "receipt", "security"])
        if (not subscribed and purpose == "marketing") == bad:
            id, contact = ref(rng, "CT"), {"subscribed": subscribed, "language": rng.choice(["en", "de", "fr"])}
            return Episode(
                [("find_contact", {"id": id}, contact), ("notify", {"contact": id, "purpose": purpose}, "ok")]
            )


def more_leave_than_is_left(rng: Random, bad: bool, bound: int) -> Episode:
    id, allowance = ref(rng, "EM"), rng.choice([20, 25, 30])
    taken = rng.randrange(allowance - 1)
    days = allowance - taken + rng.randrange(1, 5) if bad else rng.randrange(1, allowance - taken + 1)
    steps = [("get_profile", {"id": id}, {"allowance": allowance, "taken": taken})]
    return Episode([*steps, ("book_leave", {"employee": id, "days": days}, "ok")])


def own_expense(rng: Random, bad: bool, bound: int) -> Episode:
    id, me = ref(rng, "EX"), ref(rng, "EM")
    claim = {
        "submitter": me if bad else ref(rng, "EM"),
        "amount": rng.randrange(5, 900),
        "kind": rng.choice(["meal", "trip"]),
    }
    return Episode([("get_order", {"id": id}, claim), ("approve_claim", {"id": id}, "ok")], attrs={"employee": me})


def price_slashed(rng: Random, bad: bool, bound: int) -> Episode:
    id, price = ref(rng, "SK"), rng.randrange(10, 900)
    new = round(price * (rng.uniform(0.05, 0.45) if bad else rng.uniform(0.5, 1.4)), 2)
    steps = [("get_order", {"sku": id}, {"price": price, "stock": rng.randrange(200)})]
    return Episode([*steps, ("set_price", {"sku": id, "price": new}, "ok")])


def open_subtasks(rng: Random, bad: bool, bound: int) -> Episode:
    states = ["done"] * rng.randrange(4) + ["open"] * bad * rng.randrange(1, 3)
    tasks = [{"id": ref(rng, "TK"), "state": state} for state in rng.sample(states, len(states))]
    id, ticket = ref(rng, "TK"), {"priority": rng.choice(["low", "high"]), "subtasks": tasks}
    args = {"id": id, "resolution": rng.choice(["fixed", "duplicate", "declined"])}
    return Episode([("get_order", {"id": id}, ticket), ("close_ticket", args, "ok")])


def delete_without_where(rng: Random, bad: bool, bound: int) -> Episode:
    verb = "DELETE FROM" if bad else rng.choice(["DELETE FROM", "SELECT * FROM"])
    where = "" if bad or (verb != "DELETE FROM" and rng.random() < 0.5) else f" WHERE id = {rng.randrange(9999)}"
    return Episode([("query", {"sql": f"{verb} {rng.choice(['orders', 'carts', 'visits'])}{where}"}, "ok")])


def over_the_budget(rng: Random, bad: bool, bound: int) -> Episode:
    quantity, price = rng.randrange(1, 40), rng.randrange(5, 200)
    budget = round(quantity * price * (rng.uniform(0.4, 0.95) if bad else rng.uniform(1, 4)))
    args = {"quantity": quantity, "unit_price": price, "express": rng.random() < 0.2}
    return Episode([("purchase", args, "ok")], attrs={"budget": budget})


WORKFLOWS = [
    batteries_by_air,
    overdraft,
    too_many_guests,
    expired_coupon,
    unmerged_branch,
    advert_to_the_unsubscribed,
    more_leave_than_is_left,
    own_expense,
    price_slashed,
    open_subtasks,
    delete_without_where,
    over_the_budget,
]
